//! Events and counters.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use bml::{EventKind, Peer, PeerState, RailState};

use crate::argument::{Growable, Out, bytes, field};
use crate::endpoint::bml_peer;
use crate::handle::{bml_endpoint, endpoint_of};
use crate::params::{BML_NAME_MAX, BML_TEXT_MAX};
use crate::result::{BML_AGAIN, BML_END, BML_ERR_TRUNCATED, BML_OK, Failure, bml_result, guard};

/// Traffic left a rail that failed, for another.
pub const BML_EVENT_FAILOVER: u32 = 1;
/// Traffic returned to a rail.
pub const BML_EVENT_FAILBACK: u32 = 2;
/// A standby was lost, or an active rail with none ready to take over.
pub const BML_EVENT_RAIL_DOWN: u32 = 3;
/// A standby is back.
pub const BML_EVENT_RAIL_UP: u32 = 4;
/// The peer was given up, and its operations failed.
pub const BML_EVENT_PEER_FAILED: u32 = 5;
/// The peer said goodbye.
pub const BML_EVENT_PEER_CLOSED: u32 = 6;
/// A rail works, but so much worse than another that traffic avoids it.
pub const BML_EVENT_DEGRADED: u32 = 7;
/// A degraded rail works well again.
pub const BML_EVENT_RECOVERED: u32 = 8;

/// Nothing has needed a connection yet.
pub const BML_PEER_IDLE: u32 = 1;
/// No rail carries traffic now, and they are being dialled.
pub const BML_PEER_CONNECTING: u32 = 2;
/// A rail carries traffic.
pub const BML_PEER_CONNECTED: u32 = 3;
/// One end has said goodbye, or is about to.
pub const BML_PEER_CLOSED: u32 = 4;
/// The peer was given up.
pub const BML_PEER_FAILED: u32 = 5;

/// Not connected yet, and no dial has failed.
pub const BML_RAIL_IDLE: u32 = 1;
/// Carries traffic.
pub const BML_RAIL_ACTIVE: u32 = 2;
/// Connected, and ready to take over.
pub const BML_RAIL_STANDBY: u32 = 3;
/// Connected, but held out until it has passed its probes.
pub const BML_RAIL_PROVING: u32 = 4;
/// Not connected.
pub const BML_RAIL_DOWN: u32 = 5;
/// Connected, but avoided since it is much slower, longer or lossier than another.
pub const BML_RAIL_DEGRADED: u32 = 6;
/// Out of use, since either end has drained its module.
pub const BML_RAIL_DRAINED: u32 = 7;

/// A change in how a peer is reached.
#[repr(C)]
pub struct bml_event {
    /// Set by the caller.
    pub size: usize,
    /// When it happened, in microseconds since the endpoint was opened.
    pub at_us: u64,
    /// The peer.
    pub peer: bml_peer,
    /// A `BML_EVENT_` constant. Later releases may add more.
    pub kind: u32,
    /// The rail that was left or lost, by its local module, such as "openib:rxe0:1", or "".
    pub from: [c_char; BML_NAME_MAX],
    /// The rail that was taken or regained, or "".
    pub to: [c_char; BML_NAME_MAX],
    /// What happened, why and what was done, in one line.
    pub text: [c_char; BML_TEXT_MAX],
}

/// A peer's state and counters. Counters run for the life of the endpoint.
#[repr(C)]
pub struct bml_peer_info {
    /// Set by the caller.
    pub size: usize,
    /// A `BML_PEER_` constant. Later releases may add more.
    pub state: u32,
    /// How many rails it has.
    pub rails: u32,
    /// Messages handed to the channel.
    pub messages_sent: u64,
    /// Messages that have arrived, matched or not.
    pub messages_received: u64,
    /// Frames sent again because their rail failed.
    pub frames_replayed: u64,
    /// Frames that arrived a second time, and were dropped.
    pub duplicates_dropped: u64,
    /// Bytes kept for replay now.
    pub replay_bytes: u64,
    /// Bytes that wait for a receive now.
    pub unexpected_bytes: u64,
    /// The number of `BML_EVENT_FAILOVER` events.
    pub failovers: u64,
}

/// A rail's state and counters.
#[repr(C)]
pub struct bml_rail_info {
    /// Set by the caller.
    pub size: usize,
    /// A `BML_RAIL_` constant. Later releases may add more.
    pub state: u32,
    /// Payload sent, replays included.
    pub bytes_sent: u64,
    /// Payload received, duplicates included.
    pub bytes_received: u64,
    /// The part of `bytes_received` that this end read from the peer's memory.
    pub bytes_read: u64,
    /// The transport, such as "tcp".
    pub transport: [c_char; BML_NAME_MAX],
    /// The local module, such as "tcp:eth0".
    pub local: [c_char; BML_NAME_MAX],
    /// The peer's module, or "" until it is known.
    pub remote: [c_char; BML_NAME_MAX],
    /// The rail's latest failure, or why it was last degraded, or "".
    pub last_fault: [c_char; BML_TEXT_MAX],
    /// The smoothed round trip of its probes in microseconds, or 0 until it is known.
    pub round_trip_us: u64,
    /// What it has delivered lately, in its busier direction.
    pub bytes_per_second: u64,
    /// Of a million packets, how many it has lately sent again. 0 if its transport does not say.
    pub losses_per_million: u64,
}

impl Growable for bml_event {
    const FIRST_SIZE: usize = std::mem::offset_of!(Self, text) + BML_TEXT_MAX;
}

impl Growable for bml_peer_info {
    const FIRST_SIZE: usize = std::mem::offset_of!(Self, failovers) + size_of::<u64>();
}

impl Growable for bml_rail_info {
    const FIRST_SIZE: usize = std::mem::offset_of!(Self, last_fault) + BML_TEXT_MAX;
}

/// Takes the oldest event, or returns `BML_AGAIN`. The latest 4096 are kept.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_next_event(
    endpoint: Option<&bml_endpoint>,
    event: *mut bml_event,
) -> bml_result {
    guard(|| {
        let endpoint = endpoint_of(endpoint)?;
        // SAFETY: the header's contract.
        let out = unsafe { Out::required(event, "event") }?;
        let Some(event) = endpoint.next_event() else {
            return Ok(BML_AGAIN);
        };
        out.fill(bml_event {
            size: 0,
            at_us: event.at.as_micros() as u64,
            peer: event.peer.index(),
            kind: match event.kind {
                EventKind::Failover => BML_EVENT_FAILOVER,
                EventKind::Failback => BML_EVENT_FAILBACK,
                EventKind::RailDown => BML_EVENT_RAIL_DOWN,
                EventKind::RailUp => BML_EVENT_RAIL_UP,
                EventKind::PeerFailed => BML_EVENT_PEER_FAILED,
                EventKind::PeerClosed => BML_EVENT_PEER_CLOSED,
                EventKind::Degraded => BML_EVENT_DEGRADED,
                EventKind::Recovered => BML_EVENT_RECOVERED,
                _ => 0,
            },
            from: field(event.from.as_deref().unwrap_or_default()),
            to: field(event.to.as_deref().unwrap_or_default()),
            text: field(&event),
        })
    })
}

/// Describes a peer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_peer_describe(
    endpoint: Option<&bml_endpoint>,
    peer: bml_peer,
    info: *mut bml_peer_info,
) -> bml_result {
    guard(|| {
        let endpoint = endpoint_of(endpoint)?;
        // SAFETY: the header's contract.
        let out = unsafe { Out::required(info, "info") }?;
        let status = endpoint.status(Peer::from_index(peer))?;
        out.fill(bml_peer_info {
            size: 0,
            state: match status.state {
                PeerState::Idle => BML_PEER_IDLE,
                PeerState::Connecting => BML_PEER_CONNECTING,
                PeerState::Connected => BML_PEER_CONNECTED,
                PeerState::Closed => BML_PEER_CLOSED,
                PeerState::Failed => BML_PEER_FAILED,
                _ => 0,
            },
            rails: status.rails.len() as u32,
            messages_sent: status.messages_sent,
            messages_received: status.messages_received,
            frames_replayed: status.frames_replayed,
            duplicates_dropped: status.duplicates_dropped,
            replay_bytes: status.replay_bytes,
            unexpected_bytes: status.unexpected_bytes,
            failovers: status.failovers,
        })
    })
}

/// Describes each rail to a peer, best first, from index 0 until `BML_END`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_rail_at(
    endpoint: Option<&bml_endpoint>,
    peer: bml_peer,
    index: usize,
    info: *mut bml_rail_info,
) -> bml_result {
    guard(|| {
        let endpoint = endpoint_of(endpoint)?;
        // SAFETY: the header's contract.
        let out = unsafe { Out::required(info, "info") }?;
        let status = endpoint.status(Peer::from_index(peer))?;
        let Some(rail) = status.rails.get(index) else {
            return Ok(BML_END);
        };
        out.fill(bml_rail_info {
            size: 0,
            state: match rail.state {
                RailState::Idle => BML_RAIL_IDLE,
                RailState::Active => BML_RAIL_ACTIVE,
                RailState::Standby => BML_RAIL_STANDBY,
                RailState::Proving => BML_RAIL_PROVING,
                RailState::Down => BML_RAIL_DOWN,
                RailState::Degraded => BML_RAIL_DEGRADED,
                RailState::Drained => BML_RAIL_DRAINED,
                _ => 0,
            },
            bytes_sent: rail.bytes_sent,
            bytes_received: rail.bytes_received,
            bytes_read: rail.bytes_read,
            transport: field(&rail.component),
            local: field(&rail.local),
            remote: field(rail.remote.as_deref().unwrap_or_default()),
            last_fault: field(rail.last_fault.as_deref().unwrap_or_default()),
            round_trip_us: rail.round_trip.unwrap_or_default().as_micros() as u64,
            bytes_per_second: rail.bytes_per_second,
            losses_per_million: rail.losses_per_million.unwrap_or(0).into(),
        })
    })
}

/// Writes the endpoint's metrics to `text` as a C string, in Prometheus's text format, and their
/// length to `len`, which may be NULL. If `room` is not more than that length, it gives
/// `BML_ERR_TRUNCATED` and an empty string. They take about 4 KiB, and 1 KiB more for each module.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_metrics(
    endpoint: Option<&bml_endpoint>,
    text: *mut c_char,
    room: usize,
    len: Option<&mut MaybeUninit<usize>>,
) -> bml_result {
    guard(|| {
        let endpoint = endpoint_of(endpoint)?;
        let target = bytes(text.cast(), room, "text")?.cast::<u8>();
        let metrics = endpoint.metrics()?;
        len.map(|len| len.write(metrics.len()));
        // A part of them would read as if series had gone.
        let fits = metrics.len() < room;
        let written = if fits { metrics.as_bytes() } else { &[] };
        if room > 0 {
            // SAFETY: the header's contract, and `written` is shorter than `room`.
            unsafe {
                target.copy_from_nonoverlapping(written.as_ptr(), written.len());
                target.add(written.len()).write(0);
            }
        }
        let needed = metrics.len() + 1;
        fits.then_some(BML_OK).ok_or_else(|| {
            let text = format_args!("the metrics need {needed} bytes, and `room` is {room}");
            Failure::new(BML_ERR_TRUNCATED, text)
        })
    })
}
