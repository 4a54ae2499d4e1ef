//! How bad a rehearsed link is: a rate, or a share of frames.

use std::time::Duration;

/// Bits a second, never zero.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rate(u64);

impl Rate {
    pub(super) const DEFAULT: Self = Self(10_000_000);

    /// In the units of `tc`, which are powers of 1000.
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let text = text.to_ascii_lowercase();
        let mut units = [("kbit", 3), ("mbit", 6), ("gbit", 9)].into_iter();
        units
            .find_map(|(unit, places)| decimal(text.strip_suffix(unit)?, places))
            .filter(|&bits| bits >= 1000)
            .map(Self)
            .ok_or_else(|| "expected a rate of at least 1kbit, such as 10mbit or 2.5gbit".into())
    }

    pub(super) fn time_for(self, bytes: usize) -> Duration {
        Duration::from_nanos((bytes as u64).saturating_mul(8_000_000_000) / self.0)
    }
}

/// Parts in a million.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Share(u32);

impl Share {
    pub(super) const DEFAULT: Self = Self(Self::ALL / 100);
    const ALL: u32 = 1_000_000;

    pub(super) fn parse(text: &str) -> Result<Self, String> {
        text.strip_suffix('%')
            .and_then(|percent| u32::try_from(decimal(percent, 4)?).ok())
            .filter(|parts| (1..=Self::ALL).contains(parts))
            .map(Self)
            .ok_or_else(|| "expected a share from 0.0001% to 100%, such as 5%".into())
    }

    /// Whether the next frame is among them.
    pub(super) fn strikes(self, random: &mut fastrand::Rng) -> bool {
        random.u32(..Self::ALL) < self.0
    }
}

/// The number times ten to the power of `places`, if that is whole.
fn decimal(text: &str, places: usize) -> Option<u64> {
    let text = text.trim_end();
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let digits = format!("{whole}{fraction:0<places$}");
    (fraction.len() <= places && digits.bytes().all(|byte| byte.is_ascii_digit())).then_some(())?;
    digits.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_are_exact() {
        assert_eq!(Rate::parse("2.5Gbit"), Ok(Rate(2_500_000_000)));
        assert_eq!(Rate::parse("64 kbit"), Ok(Rate(64_000)));
        assert_eq!(Rate::DEFAULT.time_for(1250), Duration::from_millis(1));
        assert_eq!(Share::parse("0.1%"), Ok(Share(1000)));
        assert_eq!(Share::parse("100%"), Ok(Share(Share::ALL)));
    }
}
