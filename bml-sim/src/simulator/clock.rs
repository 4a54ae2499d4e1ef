//! Virtual time, and the trace that is stamped with it.

use std::fmt::Arguments;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// A point in virtual time, or a length of it.
pub type Micros = u64;
pub const MILLISECOND: Micros = 1000;
pub const SECOND: Micros = 1000 * MILLISECOND;

/// Prints a line if the run is being traced. Otherwise the arguments are not evaluated.
macro_rules! trace {
    ($clock:expr, $($line:tt)*) => {
        if $clock.is_traced() {
            $clock.print(format_args!($($line)*));
        }
    };
}

/// A run's one clock. Its clones all show the same time.
#[derive(Clone)]
pub struct Clock {
    now: Arc<AtomicU64>,
    traced: bool,
}

impl Clock {
    pub fn new(traced: bool) -> Self {
        let now = Arc::default();
        Self { now, traced }
    }

    pub fn now(&self) -> Micros {
        self.now.load(Ordering::Relaxed)
    }

    /// A time in the past leaves the clock as it is.
    pub fn advance_to(&self, time: Micros) {
        self.now.store(self.now().max(time), Ordering::Relaxed);
    }

    pub fn is_traced(&self) -> bool {
        self.traced
    }

    pub fn print(&self, line: Arguments<'_>) {
        let now = self.now();
        eprintln!("{:>4}.{:06} {line}", now / SECOND, now % SECOND);
    }
}
