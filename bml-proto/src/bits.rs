//! Small sets, such as a peer's paths or an endpoint's modules, kept as the bits of a word.

/// The positions of the bits that are set, lowest first.
#[inline]
pub fn bits(set: impl Into<u32>) -> impl Iterator<Item = usize> {
    let mut set = set.into();
    std::iter::from_fn(move || {
        let lowest = (set != 0).then(|| set.trailing_zeros() as usize)?;
        set &= set - 1;
        Some(lowest)
    })
}
