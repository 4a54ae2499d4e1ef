//! Text that goes to a peer or came from one.

use std::borrow::Cow;

/// Replaces whatever could steer a terminal or reorder a line. The text never grows.
pub(crate) fn neutralise(text: &mut String) {
    if let Cow::Owned(neutral) = neutral(text) {
        *text = neutral;
    }
}

/// The text as a peer reads it.
pub(crate) fn neutral(text: &str) -> Cow<'_, str> {
    let steers =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    match text.contains(steers) {
        true => text.replace(steers, "?").into(),
        false => text.into(),
    }
}

/// Cuts `text` to at most `limit` bytes, and marks the cut if there is room.
pub(crate) fn shorten(text: &mut String, limit: usize) {
    if text.len() <= limit {
        return;
    }
    let mark = if limit > 3 { "..." } else { "" };
    let end = (0..=limit - mark.len()).rfind(|&at| text.is_char_boundary(at));
    text.truncate(end.unwrap_or(0));
    text.push_str(mark);
}
