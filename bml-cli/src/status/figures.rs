//! Numbers, lists and foreign text in few characters.

use std::collections::BTreeSet;
use std::time::Duration;

use bml::mca_params::escape;

use crate::output;

const LONGEST_TEXT: usize = 160;
const MOST_ITEMS: usize = 4;

/// Text from another process, made safe for a terminal.
pub fn safe(text: &str) -> String {
    match text.char_indices().nth(LONGEST_TEXT) {
        Some((end, _)) => escape(&text[..end]) + "...",
        None => escape(text),
    }
}

/// Such as `42 s`, `5 min` or `3 h 07`.
pub fn age(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds => format!("{} h {:02}", seconds / 3600, seconds / 60 % 60),
    }
}

pub fn round_trip(time: Option<Duration>) -> String {
    match time.map(|it| it.as_micros()) {
        None => "-".to_owned(),
        Some(micros @ ..1000) => format!("{micros} us"),
        Some(micros @ ..100_000) => format!("{:.1} ms", micros as f64 / 1e3),
        Some(micros) => format!("{} ms", micros / 1000),
    }
}

pub fn rate(bytes_per_second: u64) -> String {
    output::bytes(bytes_per_second) + "/s"
}

/// Such as `a, b, c, d and 7 more`.
pub fn some_of(items: impl IntoIterator<Item = String>) -> String {
    let items = Vec::from_iter(items);
    match items.split_at_checked(MOST_ITEMS) {
        Some((shown, rest @ [_, _, ..])) => format!("{} and {} more", shown.join(", "), rest.len()),
        _ => items.join(", "),
    }
}

/// Such as `rank 3`, `ranks 0-2,4-199`, or `96 ranks` if they make too many runs.
pub fn ranks(ranks: &BTreeSet<u32>) -> String {
    let all = Vec::from_iter(ranks.iter().copied());
    let runs = all.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    match (Vec::from_iter(runs), all.len()) {
        (runs, 1) => format!("rank {}", runs[0]),
        (runs, _) if runs.len() <= MOST_ITEMS => format!("ranks {}", runs.join(",")),
        (_, count) => format!("{count} ranks"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_are_written_as_runs() {
        assert_eq!(ranks(&[3].into()), "rank 3");
        assert_eq!(
            ranks(&(0..200).filter(|it| *it != 3).collect()),
            "ranks 0-2,4-199"
        );
        assert_eq!(ranks(&(0..200).step_by(2).collect()), "100 ranks");
        assert_eq!(ranks(&[0, u32::MAX].into()), "ranks 0,4294967295");
    }
}
