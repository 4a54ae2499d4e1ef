//! A dial, between its preparation and the module's connect.

use std::time::Duration;

use super::greeting::Request;
use super::ids::RailId;
use super::key::Key;
use crate::Greeting;

/// The time that a dial may take beyond the usual, in case its path is slow.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Allowance {
    /// When it is made. Each step of its handshake gets twice the time that the connect took.
    pub began: Duration,
    /// The least that each step gets.
    pub each_step: Duration,
    /// The most that each step gets.
    pub longest: Duration,
    /// A connect that misses its deadline is reported as failed, but goes on for `longest`. Short
    /// timeouts soon find a path that has come back, and only a long one crosses a slow path, so
    /// a rail may have a dial of each kind.
    pub straggles: bool,
}

/// A dial that is ready to be made.
#[derive(Clone)]
pub struct ReadyDial {
    /// To go with the connect.
    pub greeting: Greeting,
    /// None, unless the driver sets it.
    pub allowance: Allowance,
    pub(super) rail: RailId,
    pub(super) request: Request,
    pub(super) key: Key,
}
