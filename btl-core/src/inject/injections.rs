//! The failures that apply to this process, and the clock that they are timed by.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::entry::Entry;

/// The entries of `bml_inject` that apply to this process. The default has none.
///
/// Clones share the clock from which START and END are counted.
#[derive(Debug, Clone, Default)]
pub struct Injections {
    setting: Option<Arc<Setting>>,
}

#[derive(Debug)]
struct Setting {
    text: String,
    entries: Vec<Entry>,
    /// `None` while the clock is held at zero.
    origin: Mutex<Option<Instant>>,
}

impl Injections {
    /// Starts the clock. `text` is the whole parameter, and `entries` are those for this process.
    pub(super) fn new(text: String, entries: Vec<Entry>) -> Self {
        let setting = Setting {
            text,
            entries,
            origin: Mutex::new(Some(Instant::now())),
        };
        Self {
            setting: Some(Arc::new(setting)),
        }
    }

    /// Holds the clock at zero until [`restart_clock`](Self::restart_clock), so that a slow
    /// start-up does not run into a failure that was meant for later.
    #[doc(hidden)]
    pub fn hold_clock(&self) {
        self.set_origin(None);
    }

    /// Counts START and END from now.
    #[doc(hidden)]
    pub fn restart_clock(&self) {
        self.set_origin(Some(Instant::now()));
    }

    /// Whether no entry applies to this process.
    #[doc(hidden)]
    pub fn is_empty(&self) -> bool {
        self.entries().is_empty()
    }

    /// What to tell the user if the parameter is set, even if only for other ranks.
    #[doc(hidden)]
    pub fn warning(&self) -> Option<String> {
        let text = &self.setting.as_ref()?.text;
        Some(format!(
            "bml_inject is set to `{text}`: transports will fail on purpose"
        ))
    }

    /// Whether the call named `point` is to fail now on this module.
    pub fn fires(&self, component: &str, module: &str, point: &str) -> bool {
        self.naming(component, module, point)
            .any(|entry| entry.window().contains(self.elapsed()))
    }

    fn entries(&self) -> &[Entry] {
        self.setting.as_ref().map_or(&[], |set| &set.entries)
    }

    pub(super) fn naming(
        &self,
        component: &str,
        module: &str,
        point: &str,
    ) -> impl Iterator<Item = &Entry> {
        self.entries()
            .iter()
            .filter(move |entry| entry.names(component, module, point))
    }

    pub(super) fn elapsed(&self) -> Duration {
        self.setting
            .as_ref()
            .and_then(|set| *set.origin.lock().unwrap_or_else(PoisonError::into_inner))
            .map_or(Duration::ZERO, |origin| origin.elapsed())
    }

    fn set_origin(&self, origin: Option<Instant>) {
        if let Some(set) = &self.setting {
            *set.origin.lock().unwrap_or_else(PoisonError::into_inner) = origin;
        }
    }
}
