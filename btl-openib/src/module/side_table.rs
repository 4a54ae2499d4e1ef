//! What one part keeps for each connection or lane, beside the connection table.

use std::marker::PhantomData;

use btl_core::Conn;

/// A small number that is reused.
pub(crate) trait SmallKey: Copy {
    fn index(self) -> usize;
}

impl SmallKey for Conn {
    fn index(self) -> usize {
        self.0 as usize
    }
}

/// A map that needs no hashing. An entry must be removed before its key is reused.
pub(crate) struct SideTable<K, V> {
    entries: Vec<Option<V>>,
    key: PhantomData<K>,
}

impl<K, V> Default for SideTable<K, V> {
    fn default() -> Self {
        Self {
            entries: Vec::new(),
            key: PhantomData,
        }
    }
}

impl<K: SmallKey, V> SideTable<K, V> {
    pub(crate) fn insert(&mut self, key: K, value: V) -> &mut V {
        self.entry(key).insert(value)
    }

    pub(crate) fn get_or_default(&mut self, key: K) -> &mut V
    where
        V: Default,
    {
        self.entry(key).get_or_insert_default()
    }

    pub(crate) fn get(&self, key: K) -> Option<&V> {
        self.entries.get(key.index())?.as_ref()
    }

    pub(crate) fn get_mut(&mut self, key: K) -> Option<&mut V> {
        self.entries.get_mut(key.index())?.as_mut()
    }

    pub(crate) fn remove(&mut self, key: K) -> Option<V> {
        self.entries.get_mut(key.index())?.take()
    }

    fn entry(&mut self, key: K) -> &mut Option<V> {
        if key.index() >= self.entries.len() {
            self.entries.resize_with(key.index() + 1, || None);
        }
        &mut self.entries[key.index()]
    }
}
