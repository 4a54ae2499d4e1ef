//! Sets of ranks, as people read them.

use std::fmt;
use std::ops::Range;

const RUNS_SHOWN: usize = 8;

/// Kept as runs, since ranks that fail alike are mostly neighbours.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Ranks(Vec<Range<u32>>);

impl Ranks {
    /// Ranks must come in rising order. A repeat is ignored.
    pub(super) fn push(&mut self, rank: u32) {
        match self.0.last_mut() {
            Some(run) if rank <= run.end => run.end = rank + 1,
            _ => self.0.push(rank..rank + 1),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.0.iter().map(ExactSizeIterator::len).sum()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.0.iter().cloned().flatten()
    }
}

impl fmt::Display for Ranks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.len() == 1 { "rank " } else { "ranks " })?;
        for (nth, run) in self.0.iter().take(RUNS_SHOWN).enumerate() {
            write!(f, "{}{}", if nth == 0 { "" } else { "," }, run.start)?;
            if run.len() > 1 {
                write!(f, "-{}", run.end - 1)?;
            }
        }
        match self.0.iter().skip(RUNS_SHOWN).map(|run| run.len()).sum() {
            0_usize => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}

/// The values, each with the ranks that gave it, ordered by their lowest rank.
pub(super) fn by_first_rank<T>(groups: impl IntoIterator<Item = (T, Ranks)>) -> Vec<(T, Ranks)> {
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, ranks)| ranks.iter().next());
    groups
}
