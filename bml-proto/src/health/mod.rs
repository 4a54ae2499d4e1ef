//! Decides which rails can be trusted, and when to give a peer up. No I/O, and no clock.

mod congestion;
mod death;
mod rail;
mod watchdog;
mod witness;

pub use congestion::Congestion;
pub use death::{DeathWatch, Evidence, Verdict};
pub use rail::{Echoed, MOST_PADDING, RailHealth, Standing, trial_padding};
pub use watchdog::{Finding, Waiting, Watchdog, slow_patience};

/// A moment, counted from the opening of the endpoint.
pub type Time = std::time::Duration;

/// The earliest of some optional moments.
pub fn earliest(times: impl IntoIterator<Item = Option<Time>>) -> Option<Time> {
    times.into_iter().flatten().min()
}

/// The positions of the bits that are set.
pub fn bits(set: impl Into<u32>) -> impl Iterator<Item = usize> {
    let mut set = set.into();
    std::iter::from_fn(move || {
        let lowest = (set != 0).then(|| set.trailing_zeros() as usize)?;
        set &= set - 1;
        Some(lowest)
    })
}
