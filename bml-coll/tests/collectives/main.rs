//! Collectives against a plain reference: on a model of the network, and on real endpoints.

mod allocation;
mod arithmetic;
mod case;
mod failures;
mod jobs;
mod model;
mod properties;
mod reference;
mod requests;

/// The seeds of a property test. `BML_COLL_SEED` replays one, and `BML_COLL_TIMES` multiplies their number.
fn seeds(count: u64) -> impl Iterator<Item = u64> + Clone {
    let number = |name| {
        std::env::var(name)
            .ok()
            .map(|it| it.parse::<u64>().unwrap())
    };
    match number("BML_COLL_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..count * number("BML_COLL_TIMES").unwrap_or(1),
    }
}
