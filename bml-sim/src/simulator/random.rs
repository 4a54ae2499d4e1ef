//! Shorthands for drawing from a run's generator.

use fastrand::Rng;

/// A choice that is listed twice is twice as likely.
pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

pub fn one_in(rng: &mut Rng, times: u32) -> bool {
    rng.u32(..times) == 0
}
