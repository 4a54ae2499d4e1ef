//! Storing each distinct value once, since most ranks say the same things.

use std::collections::HashMap;
use std::hash::Hash;

/// Numbers distinct values in the order in which they first appear.
pub(super) struct Interner<T>(HashMap<T, u32>);

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T: Hash + Eq> Interner<T> {
    pub(super) fn intern(&mut self, value: T) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry(value).or_insert(next)
    }

    pub(super) fn into_values(self) -> Vec<T> {
        let mut entries: Vec<_> = self.0.into_iter().collect();
        entries.sort_unstable_by_key(|entry| entry.1);
        let mut values: Vec<_> = entries.into_iter().map(|entry| entry.0).collect();
        values.shrink_to_fit();
        values
    }
}
