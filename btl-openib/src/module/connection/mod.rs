//! Connections, their lanes, and what has to be reported about them.
//!
//! This is the state that every other part needs. What only one part needs, such as the frames
//! that a connection keeps, stays in that part.

mod events;
mod failure;
mod lane;
mod state;
mod table;

pub(crate) use events::EventQueue;
pub(crate) use lane::{Lane, LaneId, LaneRef, LaneState};
pub(crate) use state::{Connection, Role};
pub(crate) use table::ConnectionTable;
