//! How old an operation is, although none reads a clock as it begins.
//!
//! Each has a generation, from a counter. The timers note now and then how far that has come, and an
//! operation began no later than the first such mark that had reached it.

use std::time::Duration;

use crate::time::Time;

const MOST_MARKS: usize = 128;
/// Marks are kept no closer than this.
const GRAIN: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Default)]
struct Mark {
    /// The counter, which here does not wrap.
    count: u64,
    at: Time,
}

/// Its room is fixed, since steady traffic allocates nothing.
pub(super) struct Ages {
    marks: Box<[Mark; MOST_MARKS]>,
    len: usize,
    generation: u32,
}

impl Ages {
    pub fn new(generation: u32) -> Self {
        Self {
            marks: Box::new([Mark::default(); MOST_MARKS]),
            len: 1,
            generation,
        }
    }

    /// `generation` is that of the newest operation.
    pub fn mark(&mut self, generation: u32, at: Time) {
        let step = generation.wrapping_sub(std::mem::replace(&mut self.generation, generation));
        if step == 0 {
            return;
        }
        let count = self.marks[self.len - 1].count + u64::from(step);
        match self.marks[..self.len] {
            [_, .., before, _] if at < before.at + GRAIN => {}
            _ if self.len == MOST_MARKS => self.thin(at),
            _ => self.len += 1,
        }
        self.marks[self.len - 1] = Mark { count, at };
    }

    /// Drops the mark whose loss changes any age by the smallest part, and so frees the last place.
    fn thin(&mut self, now: Time) {
        let error = |place: &usize| {
            let (before, after) = (self.marks[place - 1].at, self.marks[place + 1].at);
            let age = now.saturating_sub(after) + GRAIN;
            (after.saturating_sub(before).as_millis() << 20) / age.as_millis()
        };
        let place = (1..MOST_MARKS - 1).min_by_key(error).unwrap_or(1);
        self.marks.copy_within(place + 1.., place);
    }

    /// Never too much. An operation that 2^31 others have followed is taken for a later one.
    pub fn age(&self, generation: u32, now: Time) -> Duration {
        let marks = &self.marks[..self.len];
        let behind = self.generation.wrapping_sub(generation);
        let count = marks[self.len - 1].count.saturating_sub(behind.into());
        now.saturating_sub(marks[marks.partition_point(|it| it.count < count)].at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_day_of_traffic_every_age_is_nearly_right_and_none_too_great() {
        let (mut random, mut generation) = (fastrand::Rng::with_seed(1), u32::MAX - 1000);
        let (mut ages, mut now, mut begun) = (Ages::new(generation), Time::ZERO, Vec::new());
        while now < Duration::from_secs(24 * 3600) {
            now += Duration::from_millis(random.u64(1..2000));
            generation = generation.wrapping_add(2 * random.u32(1..1000));
            ages.mark(generation, now);
            begun.push((generation, now));
        }
        for (generation, at) in begun {
            let (shown, real) = (ages.age(generation, now), now - at);
            assert!(
                shown <= real && shown + GRAIN >= real * 4 / 5,
                "{shown:?} for {real:?}"
            );
        }
    }

    #[test]
    fn the_last_operation_before_a_long_wait_has_its_whole_age() {
        let (mut ages, tick) = (Ages::new(1), Duration::from_millis(5));
        (1..=10_000).for_each(|step| ages.mark(1 + 2 * step, tick * step));
        let later = tick * 10_000 + Duration::from_secs(3600);
        ages.mark(20_001, later);
        assert_eq!(ages.age(20_001, later), Duration::from_secs(3600));
    }
}
