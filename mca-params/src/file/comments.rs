//! Removing comments from Open MPI's grammar.

use super::parsed::Mistake;

/// Each line of `text` without its comments, and with every quote closed.
pub(super) fn strip(text: &str) -> Result<Vec<String>, Mistake> {
    let mut open_block = None;
    let lines = text
        .lines()
        .zip(1..)
        .map(|(line, number)| strip_line(&straighten(line), number, &mut open_block))
        .collect::<Result<_, _>>()?;
    match open_block {
        Some(line) => Err(Mistake::new(
            line,
            "this /* comment is never closed; add */",
        )),
        None => Ok(lines),
    }
}

/// Undoes what word processors and web pages do to quotes and hyphens, except inside a word, where
/// the character may be part of a path.
fn straighten(line: &str) -> String {
    let straight = |(at, c): (usize, char)| {
        let (before, after) = (&line[..at], &line[at + c.len_utf8()..]);
        match c {
            _ if before.ends_with(char::is_alphanumeric)
                && after.starts_with(char::is_alphanumeric) =>
            {
                c
            }
            '\u{2018}' | '\u{2019}' => '\'',
            '\u{201c}' | '\u{201d}' | '\u{201e}' => '"',
            '\u{2013}' | '\u{2014}' | '\u{2212}' => '-',
            _ => c,
        }
    };
    line.char_indices().map(straight).collect()
}

/// `open_block` is the line where the block comment that is still open began.
fn strip_line(
    mut rest: &str,
    number: usize,
    open_block: &mut Option<usize>,
) -> Result<String, Mistake> {
    let mut kept = String::new();
    let mut in_path = false;
    while let Some(c) = rest.chars().next() {
        if open_block.is_some() {
            let Some((_, after)) = rest.split_once("*/") else {
                break;
            };
            (rest, *open_block) = (after, None);
            continue;
        }
        let previous = kept.chars().next_back();
        let starts_word = previous.is_none_or(char::is_whitespace);
        let mut taken = c.len_utf8();
        match c {
            '#' if !in_path => break,
            ';' if previous.is_none() => break,
            '/' if starts_word && rest.starts_with("//") && !is_path_value(&kept, rest) => break,
            '/' if starts_word && rest.starts_with("/*") => {
                (rest, *open_block) = (&rest[2..], Some(number));
                continue;
            }
            '/' => in_path = true,
            '"' | '\'' if opens_quote(previous) => {
                let unclosed = || {
                    Mistake::new(
                        number,
                        format!("a quote is never closed; add the final {c}"),
                    )
                };
                taken = rest[1..].find(c).ok_or_else(unclosed)? + 2;
                in_path = false;
            }
            c if c.is_whitespace() => in_path = false,
            _ => {}
        }
        if previous.is_some() || !c.is_whitespace() {
            kept.push_str(&rest[..taken]);
        }
        rest = &rest[taken..];
    }
    kept.truncate(kept.trim_end().len());
    Ok(kept)
}

/// Whether a quote after `previous` opens a quotation, and is not an apostrophe in a word.
pub(super) fn opens_quote(previous: Option<char>) -> bool {
    previous.is_none_or(|c| c.is_whitespace() || "=,^".contains(c))
}

/// Whether `rest` is the value in `dir = //scratch`.
fn is_path_value(kept: &str, rest: &str) -> bool {
    kept.trim_end().ends_with('=') && rest[2..].starts_with(|c: char| !c.is_whitespace())
}
