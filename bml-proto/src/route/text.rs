//! Text that goes to a peer or came from one.

/// Replaces whatever could steer a terminal or reorder a line. The text never grows.
pub(crate) fn neutralise(text: &mut String) {
    let steers =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if text.contains(steers) {
        *text = text.replace(steers, "?");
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
