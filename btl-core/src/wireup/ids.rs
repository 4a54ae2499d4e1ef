//! The names of connections and rails.

use crate::{Conn, EndpointId};

/// A connection of one of the endpoint's modules.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Link {
    /// The module's index.
    pub module: u8,
    /// The module's name for the connection.
    pub conn: Conn,
}

/// One local module joined to one module of a peer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RailId {
    /// The peer.
    pub peer: EndpointId,
    /// Our module's index.
    pub local: u8,
    /// The index of the peer's module.
    pub remote: u8,
}
