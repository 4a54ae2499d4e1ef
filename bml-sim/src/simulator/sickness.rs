//! Draws what is wrong with one of two rails, and the traffic that meets it.

use fastrand::Rng;

use super::clock::{MILLISECOND, Micros, SECOND};
use super::memory::LONGEST_SLOW;
use super::network::Shape;
use super::random::pick;

const PLAIN: Shape = Shape {
    bytes_a_second: 10_000_000,
    burst: 0,
    delay: 400,
    queue: 200 * MILLISECOND,
    losses_in_100: 0,
};
/// A short link behind a shaper, which looks many times faster than it is until its burst is spent.
pub const SHAPED: Shape = Shape {
    burst: 128 << 10,
    delay: 10,
    ..PLAIN
};
/// How long the traffic takes on the sound rail.
pub const SPAN: Micros = SECOND;

#[derive(Debug, Clone, Copy)]
pub struct Sickness {
    /// The subnet of the sick rail.
    pub subnet: usize,
    pub shape: Shape,
    /// The other rail's shape, and this one's once it is repaired.
    pub sound: Shape,
    pub onset: Micros,
    /// The messages of a round, which go one way and then the other.
    pub len: usize,
    pub window: usize,
}

impl Sickness {
    pub fn draw(rng: &mut Rng) -> Self {
        let sound = pick(rng, &[PLAIN, SHAPED]);
        let mut shape = sound;
        match rng.u32(..3) {
            0 => shape.bytes_a_second /= pick(rng, &[10, 100, 1000]),
            1 => shape.delay += pick(rng, &[10, 25, 200]) * MILLISECOND,
            _ => shape.losses_in_100 = pick(rng, &[1, 5, 30]),
        }
        shape.queue = shape.queue.max(shape.time_for(5000));
        Self {
            subnet: pick(rng, &[0, 0, 1]),
            shape,
            sound,
            onset: pick(rng, &[0, 1]) * rng.u64(..SPAN / 2),
            len: pick(rng, &[8, 3000, 30_000, LONGEST_SLOW]),
            window: pick(rng, &[1, 1, 8]),
        }
    }
}
