//! Writing values in postcard's format.

use serde::Serialize;

/// `bytes`, followed by `value`.
pub(super) fn append(bytes: Vec<u8>, value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, bytes).expect("a vector grows, and every sequence has a length")
}
