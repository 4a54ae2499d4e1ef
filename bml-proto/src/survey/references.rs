//! What rate to expect of a rail, from what its like did at the same time.

use std::collections::BTreeMap;

/// Ports are alike if they have the same transport and nominal speed.
#[derive(Default)]
pub(super) struct References<'a> {
    /// The best rate of each port, so that a bad partner does not count against it.
    ports: BTreeMap<(&'a str, u32), BTreeMap<usize, u64>>,
}

fn transport(module: &str) -> &str {
    module.split(':').next().unwrap_or_default()
}

impl<'a> References<'a> {
    pub fn add(&mut self, (module, speed): (&'a str, u32), port: usize, rate: u64) {
        let like = self.ports.entry((transport(module), speed)).or_default();
        let best = like.entry(port).or_default();
        *best = rate.max(*best);
    }

    /// Gives the rate for a module and a nominal speed. Ports that are made for another speed count
    /// too: faster ones in proportion, and slower ones as they are.
    pub fn finish(self) -> impl Fn(&str, u32) -> u64 + use<> {
        let upper_quartile = |((transport, speed), ports): ((&str, u32), BTreeMap<_, u64>)| {
            let mut rates = Vec::from_iter(ports.into_values());
            rates.sort_unstable();
            (transport.to_owned(), speed, rates[rates.len() * 3 / 4])
        };
        let classes = Vec::from_iter(self.ports.into_iter().map(upper_quartile));
        move |module, own| {
            let like = classes.iter().filter(|it| it.0 == transport(module));
            let scaled = like.map(|&(_, speed, rate)| match speed == own {
                true => rate,
                false => {
                    let rate = u128::from(rate.min(125_000 * u64::from(speed)));
                    (rate * u128::from(own.min(speed)) / u128::from(speed.max(1))) as u64
                }
            });
            scaled.max().unwrap_or(0)
        }
    }
}
