//! What rate to expect of a rail, from what its like did at the same time.

use std::collections::BTreeMap;

/// Virtual ports all claim one speed, whatever they are limited to. So beyond this rate, ports of
/// another name count for only one part in so many of theirs.
const ANY_NETWORK: u64 = 2_500_000_000 / 8;
const OTHER_NETWORK: u64 = 4;

/// The best rate of each port, so that a bad partner does not count against it.
type Rates = BTreeMap<usize, u64>;

#[derive(Default)]
pub(super) struct References<'a> {
    by_name: BTreeMap<&'a str, Rates>,
    /// By name and by the nominal speed of the rail.
    by_class: BTreeMap<(&'a str, u32), Rates>,
}

fn transport(module: &str) -> &str {
    module.split(':').next().unwrap_or_default()
}

fn quartile(ports: Rates, which: usize) -> u64 {
    let mut rates = Vec::from_iter(ports.into_values());
    rates.sort_unstable();
    rates[rates.len() * which / 4]
}

/// What ports that are made for `speed` and carry `rate` say of one that is made for `own`. Faster
/// ones count in proportion, and slower ones as they are.
fn scale(rate: u64, speed: u32, own: u32) -> u64 {
    if speed == own {
        return rate;
    }
    let rate = u128::from(rate.min(125_000 * u64::from(speed)));
    (rate * u128::from(own.min(speed)) / u128::from(speed.max(1))) as u64
}

impl<'a> References<'a> {
    pub fn add(&mut self, (module, speed): (&'a str, u32), port: usize, rate: u64) {
        let class = self.by_class.entry((module, speed)).or_default();
        for rates in [self.by_name.entry(module).or_default(), class] {
            let best = rates.entry(port).or_default();
            *best = rate.max(*best);
        }
    }

    /// Gives the rate for a module and a nominal speed.
    pub fn finish(self) -> impl Fn(&str, u32) -> u64 + use<'a> {
        let classes = Vec::from_iter(
            self.by_class
                .into_iter()
                .map(|(key, it)| (key, quartile(it, 3))),
        );
        // One port in four may have negotiated a lower speed. More than that are taken to be meant so.
        let most = BTreeMap::from_iter(
            self.by_name
                .into_iter()
                .map(|(key, it)| (key, quartile(it, 1))),
        );
        move |module, own| {
            let like =
                (classes.iter()).filter(|((name, _), _)| transport(name) == transport(module));
            let rates = like.map(|&((name, speed), rate)| match scale(rate, speed, own) {
                rate if name == module => rate,
                rate => rate.min(ANY_NETWORK).max(rate / OTHER_NETWORK),
            });
            rates.chain(most.get(module).copied()).max().unwrap_or(0)
        }
    }
}
