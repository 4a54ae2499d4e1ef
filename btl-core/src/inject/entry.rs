//! One rehearsed failure: where it happens, and when.

use std::time::Duration;

use super::amount::{Rate, Share};
use crate::{Fault, FaultKind};

// The points that every transport has.
pub(super) const INIT: &str = "init";
pub(super) const ADD_PROCS: &str = "add_procs";
pub(super) const RESET: &str = "reset";
pub(super) const STALL: &str = "stall";
pub(super) const SLOW: &str = "slow";
pub(super) const LOSSY: &str = "lossy";
pub(super) const CORRUPT: &str = "corrupt";
pub(super) const COMMON: [&str; 7] = [INIT, ADD_PROCS, RESET, STALL, SLOW, LOSSY, CORRUPT];

/// The fault that a failure at `point` is reported as.
pub(super) fn injected(point: &str) -> Fault {
    match point {
        CORRUPT => Fault::new(FaultKind::Corrupt, "wrong checksum injected by bml_inject"),
        _ => Fault::failed(format_args!("{point} failure injected by bml_inject")),
    }
}

/// What follows a point's `=`, or its default.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Argument {
    None,
    Rate(Rate),
    Share(Share),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Entry {
    component: &'static str,
    /// `None` for all the component's modules.
    module: Option<String>,
    point: &'static str,
    argument: Argument,
    window: Window,
}

impl Entry {
    pub(super) fn new(
        component: &'static str,
        module: Option<&str>,
        point: &'static str,
        argument: Argument,
        window: Window,
    ) -> Self {
        Self {
            component,
            module: module.map(str::to_owned),
            point,
            argument,
            window,
        }
    }

    pub(super) fn window(&self) -> Window {
        self.window
    }

    pub(super) fn rate(&self) -> Option<Rate> {
        match self.argument {
            Argument::Rate(rate) => Some(rate),
            _ => None,
        }
    }

    pub(super) fn share(&self) -> Option<Share> {
        match self.argument {
            Argument::Share(share) => Some(share),
            _ => None,
        }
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
