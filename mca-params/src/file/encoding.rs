//! From the bytes that an editor saved to text with Unix line ends.

use super::parsed::Mistake;

pub(super) fn decode(bytes: &[u8]) -> Result<String, Mistake> {
    let text = match bytes {
        [0xff, 0xfe, 0, 0, ..] => utf32(bytes, u32::from_le_bytes),
        [0, 0, 0xfe, 0xff, ..] => utf32(bytes, u32::from_be_bytes),
        // Without a byte-order mark, UTF-16 shows in the first character, which is ASCII.
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => utf16(bytes, u16::from_be_bytes),
        _ => Ok(utf8_or_western(bytes)),
    };
    let (Ok(decoded) | Err(decoded)) = &text;
    let tidy = tidy(decoded);
    let line_at = |offset: usize| tidy[..offset].matches('\n').count() + 1;
    match (tidy.find('\0'), text) {
        (Some(offset), _) => Err(Mistake::new(
            line_at(offset),
            "found a NUL byte: the file is binary or mixes encodings; save it as UTF-8 text",
        )),
        (None, Err(_)) => Err(Mistake::new(
            line_at(tidy.len()),
            "invalid or truncated UTF-16 or UTF-32; save the file as UTF-8 text",
        )),
        (None, Ok(_)) => Ok(tidy),
    }
}

/// The text, or as an error the part of it before the first invalid unit.
type Decoded = Result<String, String>;

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Decoded {
    let (units, rest) = bytes.as_chunks();
    collect(
        char::decode_utf16(units.iter().copied().map(unit)).map(Result::ok),
        rest,
    )
}

fn utf32(bytes: &[u8], unit: fn([u8; 4]) -> u32) -> Decoded {
    let (units, rest) = bytes.as_chunks();
    collect(units.iter().copied().map(unit).map(char::from_u32), rest)
}

fn collect(chars: impl Iterator<Item = Option<char>>, leftover: &[u8]) -> Decoded {
    let mut text = String::new();
    for c in chars {
        match c {
            Some(c) => text.push(c),
            None => return Err(text),
        }
    }
    if leftover.is_empty() {
        Ok(text)
    } else {
        Err(text)
    }
}

/// Bytes that are not UTF-8 are harmless in a comment. Elsewhere their code page is unknown, so
/// only Windows-1252's spaces, quotes and dashes are read, and a value with any other is refused.
fn utf8_or_western(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|byte| match byte {
            0x91 | 0x92 => '\'',
            0x93 | 0x94 => '"',
            0x96 | 0x97 => '-',
            0xa0 => ' ',
            _ => char::REPLACEMENT_CHARACTER,
        }));
    }
    text
}

fn tidy(text: &str) -> String {
    text.trim_end_matches('\x1a')
        .replace("\r\r\n", "\n")
        .replace("\r\n", "\n")
        .chars()
        .filter_map(|c| match c {
            // Joining files leaves byte-order marks in the middle.
            '\u{feff}' | '\u{200b}' => None,
            '\r' | '\u{85}' | '\u{2028}' | '\u{2029}' => Some('\n'),
            '\u{a0}' | '\u{202f}' => Some(' '),
            c => Some(c),
        })
        .collect()
}
