//! One rehearsed failure: where it happens, and when.

use std::time::Duration;

use crate::Fault;

// The points that every transport has.
pub(super) const INIT: &str = "init";
pub(super) const ADD_PROCS: &str = "add_procs";
pub(super) const RESET: &str = "reset";
pub(super) const STALL: &str = "stall";

/// The fault that a failure at `point` is reported as.
pub(super) fn injected(point: &str) -> Fault {
    Fault::failed(format_args!("{point} failure injected by bml_inject"))
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Entry {
    component: &'static str,
    /// `None` for all the component's modules.
    module: Option<String>,
    point: &'static str,
    window: Window,
}

impl Entry {
    pub(super) fn new(
        component: &'static str,
        module: Option<&str>,
        point: &'static str,
        window: Window,
    ) -> Self {
        Self {
            component,
            module: module.map(str::to_owned),
            point,
            window,
        }
    }

    pub(super) fn window(&self) -> Window {
        self.window
    }

    /// A device's name stands for all its ports.
    pub(super) fn names(&self, component: &str, module: &str, point: &str) -> bool {
        let covers = |named: &String| {
            (module.strip_prefix(named.as_str()))
                .is_some_and(|port| port.is_empty() || port.starts_with(':'))
        };
        self.component == component
            && self.point == point
            && self.module.as_ref().is_none_or(covers)
    }
}

/// When an entry is in force. The default is always.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Window {
    start: Duration,
    end: Option<Duration>,
}

impl Window {
    pub(super) fn new(start: Duration, end: Option<Duration>) -> Self {
        Self { start, end }
    }

    pub(super) fn contains(&self, now: Duration) -> bool {
        self.start <= now && self.end.is_none_or(|end| now < end)
    }

    pub(super) fn starts_between(&self, before: Duration, now: Duration) -> bool {
        before < self.start && self.start <= now
    }

    /// Its start, and its end if it has one.
    pub(super) fn edges(&self) -> impl Iterator<Item = Duration> + use<> {
        std::iter::once(self.start).chain(self.end)
    }
}
