//! The status frame. It needs no credit and is never replayed, since the next one replaces it.

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use super::kind::{Malformed, STATUS, split};

/// Some of a peer's paths, as one bit for each id. Its ids are the sender's, and a legend after the
/// frame's fields gives the two modules of each.
pub type PathSet = u16;

/// Eager payload and messages, counted from the start of the epoch. Grants are totals, so a lost
/// or repeated one does no harm.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Credit {
    /// Bytes of payload.
    pub bytes: u64,
    /// Messages, eager or not.
    pub messages: u64,
}

impl Credit {
    /// What a sender may assume before any grant, and what a receiver always has room for.
    pub const INITIAL: Self = Self {
        bytes: 128 << 10,
        messages: 1024,
    };
    /// How far bml's own empty messages may exceed a grant, so that a barrier passes a backlog.
    pub(crate) const OVERDRAFT: u64 = 64;

    /// One message with this much eager payload.
    pub(crate) const fn message(bytes: u64) -> Self {
        Self { bytes, messages: 1 }
    }

    /// Combines the bytes of two values, and likewise their messages.
    #[inline]
    pub(crate) fn each(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            bytes: combine(self.bytes, other.bytes),
            messages: combine(self.messages, other.messages),
        }
    }

    #[inline]
    pub(crate) fn plus(self, other: Self) -> Self {
        self.each(other, u64::saturating_add)
    }

    #[inline]
    pub(crate) fn minus(self, other: Self) -> Self {
        self.each(other, u64::saturating_sub)
    }
}

/// The state of the receiving half of a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Status {
    /// Every frame before this one has been delivered.
    pub ack: u64,
    /// The credit granted once those frames had been.
    pub grant: Credit,
    /// What else it says.
    pub signal: Signal,
    /// What its sender thinks of the paths.
    pub view: View,
    /// How many peers its sender has in use, which sets the pace of idle probes.
    pub peers: u16,
}

/// The working paths that one end has found wanting.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct View {
    /// Rises with each change.
    pub version: u32,
    /// It keeps traffic off these.
    pub bypassed: PathSet,
    /// It has told its application that these are degraded.
    pub degraded: PathSet,
    /// These are a little longer than another, and so are the last choice for small messages.
    pub longer: PathSet,
    /// These have lately lost many of its packets.
    pub lossy: PathSet,
}

impl View {
    /// Replaces each set of paths in it.
    pub(crate) fn map_paths(self, mut map: impl FnMut(PathSet) -> PathSet) -> Self {
        Self {
            bypassed: map(self.bypassed),
            degraded: map(self.degraded),
            longer: map(self.longer),
            lossy: map(self.lossy),
            ..self
        }
    }
}

/// What a status frame says about the path that carries it, or about the others.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Signal {
    /// Nothing.
    Plain,
    /// Asks for a status frame in return.
    AckRequest,
    /// A probe, with its number.
    Ping(u32),
    /// The answer to a probe.
    Pong {
        /// The probe's number.
        probe: u32,
        /// The paths on which anything has arrived since the probe's round began.
        heard: PathSet,
    },
    /// The sender has stopped using some paths.
    Demoted {
        /// Those paths.
        paths: PathSet,
        /// The ones that it saw fail. It found the rest silent.
        broken: PathSet,
    },
    /// The sender has received altered bytes on these paths.
    Altered(PathSet),
    /// Tests a path that has failed before. It is padded, and its response repeats the number.
    Challenge(u32),
    /// The answer to a challenge.
    Response(u32),
    /// Asks whether the peer still runs, now that a connection to it has broken.
    LivenessRequest(u32),
    /// The answer to that, which repeats the number.
    LivenessReply(u32),
    /// Part of a frame has arrived. It tells the sender that a slow path is alive.
    Receiving,
    /// The sender is closing this path, which is no fault.
    GivingWay,
    /// The sender has no more use for some drained paths.
    Vacated {
        /// Those on which it still has a connection, which the receiver may close.
        open: PathSet,
        /// Those on which it has none.
        closed: PathSet,
    },
    /// Times the path that carries it.
    EchoRequest {
        /// Repeated in the reply.
        number: u32,
        /// How many bytes follow it, and how many are to follow the reply.
        padding: [u16; 2],
    },
    /// The answer to that, on the same path.
    EchoReply {
        /// The request's number.
        number: u32,
        /// The paths on which anything has arrived since the last reply on this one.
        heard: PathSet,
        /// How many bytes follow it.
        padding: u16,
    },
}

impl Signal {
    /// How many bytes follow it, if it is an echo.
    pub fn echo_padding(self) -> u16 {
        match self {
            Self::EchoRequest { padding, .. } => padding[0],
            Self::EchoReply { padding, .. } => padding,
            _ => 0,
        }
    }

    /// Replaces each set of paths in it.
    pub(crate) fn map_paths(self, mut map: impl FnMut(PathSet) -> PathSet) -> Self {
        match self {
            Self::Pong { probe, heard } => Self::Pong {
                probe,
                heard: map(heard),
            },
            Self::Demoted { paths, broken } => Self::Demoted {
                paths: map(paths),
                broken: map(broken),
            },
            Self::Altered(paths) => Self::Altered(map(paths)),
            Self::Vacated { open, closed } => Self::Vacated {
                open: map(open),
                closed: map(closed),
            },
            Self::EchoReply {
                number,
                heard,
                padding,
            } => Self::EchoReply {
                number,
                heard: map(heard),
                padding,
            },
            Self::Plain
            | Self::EchoRequest { .. }
            | Self::AckRequest
            | Self::Ping(_)
            | Self::Challenge(_)
            | Self::Response(_)
            | Self::LivenessRequest(_)
            | Self::LivenessReply(_)
            | Self::Receiving
            | Self::GivingWay => self,
        }
    }
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Layout {
    kind: u8,
    signal: u8,
    peers: U16,
    paths: U32,
    value: U32,
    ack: U64,
    bytes: U64,
    messages: U64,
    version: U32,
    bypassed: U16,
    degraded: U16,
    longer: U16,
    lossy: U16,
}

impl Status {
    /// Its length in a frame, before any padding.
    pub const LEN: usize = size_of::<Layout>();

    pub(super) fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        let (layout, _padding) = split::<Layout>(bytes)?;
        let (paths, value) = (layout.paths.get() as PathSet, layout.value.get());
        let padding = (layout.paths.get() >> 16) as u16;
        let signal = match layout.signal {
            0 => Signal::Plain,
            1 => Signal::AckRequest,
            2 => Signal::Ping(value),
            3 => Signal::Pong {
                probe: value,
                heard: paths,
            },
            4 => Signal::Demoted {
                paths,
                broken: value as PathSet,
            },
            32 => Signal::Altered(paths),
            5 => Signal::Challenge(value),
            6 => Signal::Response(value),
            7 => Signal::Receiving,
            8 => Signal::GivingWay,
            10 => Signal::EchoRequest {
                number: value,
                padding: [padding, paths],
            },
            11 => Signal::EchoReply {
                number: value,
                heard: paths,
                padding,
            },
            20 => Signal::LivenessRequest(value),
            21 => Signal::LivenessReply(value),
            12 => Signal::Vacated {
                open: paths,
                closed: value as PathSet,
            },
            _ => return Err(Malformed::Signal),
        };
        let grant = Credit {
            bytes: layout.bytes.get(),
            messages: layout.messages.get(),
        };
        let view = View {
            version: layout.version.get(),
            bypassed: layout.bypassed.get(),
            degraded: layout.degraded.get(),
            longer: layout.longer.get(),
            lossy: layout.lossy.get(),
        };
        Ok(Self {
            ack: layout.ack.get(),
            grant,
            signal,
            view,
            peers: layout.peers.get(),
        })
    }

    /// The bytes that the frame starts with.
    pub fn to_bytes(self) -> [u8; Self::LEN] {
        let (signal, paths, value) = match self.signal {
            Signal::Plain => (0, 0, 0),
            Signal::AckRequest => (1, 0, 0),
            Signal::Ping(probe) => (2, 0, probe),
            Signal::Pong { probe, heard } => (3, heard, probe),
            Signal::Demoted { paths, broken } => (4, paths, broken.into()),
            Signal::Altered(paths) => (32, paths, 0),
            Signal::Challenge(number) => (5, 0, number),
            Signal::Response(number) => (6, 0, number),
            Signal::LivenessRequest(number) => (20, 0, number),
            Signal::LivenessReply(number) => (21, 0, number),
            Signal::Receiving => (7, 0, 0),
            Signal::GivingWay => (8, 0, 0),
            Signal::Vacated { open, closed } => (12, open, closed.into()),
            Signal::EchoRequest { number, padding } => (10, padding[1], number),
            Signal::EchoReply { number, heard, .. } => (11, heard, number),
        };
        transmute!(Layout {
            kind: STATUS,
            signal,
            peers: self.peers.into(),
            paths: (u32::from(self.signal.echo_padding()) << 16 | u32::from(paths)).into(),
            value: value.into(),
            ack: self.ack.into(),
            bytes: self.grant.bytes.into(),
            messages: self.grant.messages.into(),
            version: self.view.version.into(),
            bypassed: self.view.bypassed.into(),
            degraded: self.view.degraded.into(),
            longer: self.view.longer.into(),
            lossy: self.view.lossy.into(),
        })
    }
}
