//! How far a failure at start-up reaches.

use serde::{Deserialize, Serialize};

mca_params::declare! {
    /// Who gives up a transport that failed on some rank at start-up: `pair` for only the pairs
    /// that include that rank, or `job` for everyone. It is `job` if any rank asks for that.
    pub static FALLBACK_SCOPE: Scope = "bml_fallback_scope", default "pair";
}

/// Who gives up a transport that failed at start-up.
///
/// The job takes the greatest of its ranks' values.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Scope {
    /// Only the pairs that include a rank where it failed.
    Pair,
    /// Every rank.
    Job,
}

impl mca_params::Value for Scope {
    fn parse(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "pair" => Ok(Self::Pair),
            "job" => Ok(Self::Job),
            _ => Err("expected `pair` or `job`".to_owned()),
        }
    }
}
