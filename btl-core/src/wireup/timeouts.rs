//! How long each step of a handshake may take.

use std::collections::BTreeMap;
use std::time::Duration;

/// A listener waits no more than this many usual timeouts for a dialler on a slow path.
const MAX_STRETCH: u32 = 20;

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Timeouts {
    usual: Duration,
    /// The modules that have a timeout of their own.
    by_module: BTreeMap<u8, Duration>,
}

impl Timeouts {
    pub(super) fn new(usual: Duration) -> Self {
        Self {
            usual,
            by_module: BTreeMap::new(),
        }
    }

    pub(super) fn set(&mut self, module: u8, timeout: Duration) {
        self.by_module.insert(module, timeout);
    }

    /// On a path that is not known to be slow.
    pub(super) fn step(&self, module: u8) -> Duration {
        *self.by_module.get(&module).unwrap_or(&self.usual)
    }

    /// On the slowest path that a listener allows for.
    pub(super) fn longest_step(&self, module: u8) -> Duration {
        self.step(module).max(MAX_STRETCH * self.usual)
    }
}
