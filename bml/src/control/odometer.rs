//! Counters that never fall, from sums that can: a rail takes its counts along when its port goes.

use bml_proto::Totals;

#[derive(Default)]
pub(super) struct Odometer {
    sums: Totals,
    shown: Totals,
    readings: u64,
}

/// When some sums began to be taken.
pub(super) struct Reading(u64);

impl Odometer {
    pub fn begin(&self) -> Reading {
        Reading(self.readings)
    }

    /// Unless the sums are exact, and no others overlapped them, a fall in one is taken for no news.
    pub fn end(&mut self, reading: Reading, sums: Totals, is_exact: bool) -> Totals {
        let growth = sums.since(&self.sums);
        self.shown.add_all(&growth);
        match is_exact && reading.0 == self.readings {
            true => self.sums = sums,
            false => self.sums.add_all(&growth),
        }
        self.readings += 1;
        self.shown.clone()
    }
}

#[cfg(test)]
mod tests {
    use bml_proto::Counter;

    use super::*;

    fn shown(readings: &[(u64, bool)]) -> Vec<u64> {
        let mut odometer = Odometer::default();
        let read = |&(sum, is_exact)| {
            let mut sums = Totals::default();
            sums.add(Counter::Faults, Some("tcp:eth0"), sum);
            let shown = odometer.end(odometer.begin(), sums, is_exact);
            shown.iter().map(|(.., total)| total).sum()
        };
        readings.iter().map(read).collect()
    }

    #[test]
    fn it_goes_on_from_a_fall_and_is_not_fooled_by_a_partial_sum() {
        assert_eq!(shown(&[(5, true), (2, true), (3, true)]), [5, 5, 6]);
        assert_eq!(shown(&[(5, true), (2, false), (6, true)]), [5, 5, 6]);
    }
}
