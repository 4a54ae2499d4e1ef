//! Time as the protocols see it: a value that their caller passes in.

/// A moment, counted from the opening of the endpoint.
pub(crate) type Time = std::time::Duration;

/// The earliest of some optional moments.
pub(crate) fn earliest(times: impl IntoIterator<Item = Option<Time>>) -> Option<Time> {
    times.into_iter().flatten().min()
}
