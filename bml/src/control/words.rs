//! States as the status and the metrics spell them.

use bml_proto::{PeerState, RailState};

pub(super) const PEER_STATES: [PeerState; 5] = [
    PeerState::Idle,
    PeerState::Connecting,
    PeerState::Connected,
    PeerState::Closed,
    PeerState::Failed,
];

/// From the busiest to the worst.
pub const RAIL_STATES: [RailState; 7] = [
    RailState::Active,
    RailState::Standby,
    RailState::Idle,
    RailState::Drained,
    RailState::Proving,
    RailState::Degraded,
    RailState::Down,
];

/// Such as `connected`.
pub fn peer_state(state: PeerState) -> &'static str {
    match state {
        PeerState::Idle => "idle",
        PeerState::Connecting => "connecting",
        PeerState::Connected => "connected",
        PeerState::Closed => "closed",
        PeerState::Failed => "failed",
        _ => "unknown",
    }
}

/// Such as `standby`.
pub fn rail_state(state: RailState) -> &'static str {
    match state {
        RailState::Active => "active",
        RailState::Standby => "standby",
        RailState::Idle => "idle",
        RailState::Drained => "drained",
        RailState::Proving => "proving",
        RailState::Degraded => "degraded",
        RailState::Down => "down",
        _ => "unknown",
    }
}
