//! How much bml prints to standard error.

use mca_params::{Params, Value};
use tracing::level_filters::LevelFilter;

mca_params::declare! {
    /// How much to log to standard error. 0 shows warnings, 1 to 49 (or info) also recoveries, 50
    /// to 100 (or debug) every detail, and -1 (or none) nothing.
    static VERBOSE: Verbosity = "btl_base_verbose", default "0";
}

/// Open MPI's scale, with its names for the points on it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Verbosity(i32);

impl Value for Verbosity {
    const KIND: &'static str = i32::KIND;

    fn parse(text: &str) -> Result<Self, String> {
        let level = match text.trim().to_ascii_lowercase().as_str() {
            "none" => Some(-1),
            "error" | "warn" => Some(0),
            "component" => Some(10),
            "info" => Some(40),
            "trace" => Some(60),
            "debug" => Some(80),
            "max" => Some(100),
            _ => i32::parse(text).ok().filter(|level| *level >= -1),
        };
        let accepted = "expected a number from -1 to 100, or none, warn, info or debug";
        level.map(Self).ok_or_else(|| accepted.to_owned())
    }

    fn reported(&self) -> Option<mca_params::Reported> {
        self.0.reported()
    }
}

impl Verbosity {
    fn filter(self) -> LevelFilter {
        match self.0 {
            ..0 => LevelFilter::OFF,
            0 => LevelFilter::WARN,
            1..50 => LevelFilter::INFO,
            50.. => LevelFilter::TRACE,
        }
    }
}

pub(crate) fn level(params: &Params) -> LevelFilter {
    params.get(&VERBOSE).filter()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_names_choose_a_level() {
        let filter = |text| Verbosity::parse(text).map(Verbosity::filter);
        assert_eq!(filter("none"), Ok(LevelFilter::OFF));
        assert_eq!(filter("0"), Ok(LevelFilter::WARN));
        assert_eq!(filter("30"), Ok(LevelFilter::INFO));
        assert_eq!(filter("Debug"), Ok(LevelFilter::TRACE));
        assert!(filter("loud").is_err() && filter("-2").is_err());
    }
}
