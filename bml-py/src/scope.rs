//! Any of bml's handles to an endpoint.

use std::ops::Deref;

pub enum Scope {
    /// Peers go by bml's own indexes.
    Endpoint(bml::Endpoint),
    /// The same, and the first of those are the ranks.
    Job(bml::Job),
    /// Peers go by their ranks in the group.
    Group(bml::Group),
}

impl Deref for Scope {
    type Target = bml::Endpoint;

    fn deref(&self) -> &bml::Endpoint {
        match self {
            Self::Endpoint(endpoint) => endpoint,
            Self::Job(job) => job,
            Self::Group(group) => group,
        }
    }
}
