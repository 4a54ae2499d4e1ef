//! Converts between bytes, times and rates, which are in bytes a second.
//!
//! All arithmetic is in integers, since the host program may trap floating-point exceptions.

use std::time::Duration;

const NANOS: u128 = 1_000_000_000;

pub(super) fn rate_of(bytes: u64, time: Duration) -> u64 {
    u64::try_from(u128::from(bytes) * NANOS / time.as_nanos().max(1)).unwrap_or(u64::MAX)
}

pub(super) fn time_for(bytes: u64, rate: u64) -> Duration {
    let nanos = u128::from(bytes) * NANOS / u128::from(rate.max(1));
    Duration::from_nanos(u64::try_from(nanos).unwrap_or(u64::MAX))
}

pub(super) fn bytes_in(time: Duration, rate: u64) -> u64 {
    u64::try_from(time.as_nanos().saturating_mul(rate.into()) / NANOS).unwrap_or(u64::MAX)
}
