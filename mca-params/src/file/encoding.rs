//! From the bytes that an editor saved to text with Unix line ends.

use super::parsed::Mistake;

/// Reads UTF-8, or UTF-16 with a byte-order mark. Other bytes become replacement characters, which
/// are harmless in a comment.
pub(super) fn decode(bytes: &[u8]) -> Result<String, Mistake> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let text = tidy(&text);
    match text.lines().position(|line| line.contains('\0')) {
        Some(index) => Err(wrong_encoding(index + 1)),
        None => Ok(text),
    }
}

/// Whether [`decode`] met bytes here that it could not read.
pub(super) fn is_garbled(text: &str) -> bool {
    text.contains(char::REPLACEMENT_CHARACTER)
}

pub(super) fn wrong_encoding(line: usize) -> Mistake {
    Mistake::new(line, "the line is not UTF-8 text; save the file as UTF-8")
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
