//! What a module advertises. It is all data, so that any process can work out any pair's rails.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

/// A module's description of itself.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ModuleInfo {
    /// The port or interface, such as `eth0` or `mlx5_0:1`. Unique within the component.
    pub name: String,
    /// Modules of one component reach each other only if this is equal, such as RoCE and RoCE.
    pub fabric: u8,
    /// Reaches only endpoints on the same [`Host`](crate::Host).
    pub host_only: bool,
    /// Where the module listens, best first. At least one.
    pub addresses: Vec<Address>,
    /// How it compares with others.
    pub ranking: Ranking,
    /// What it can carry.
    pub limits: Limits,
    /// The interfaces and addresses that the component had no room for, if any. An error about
    /// reaching the endpoint repeats this.
    pub left_out: String,
    /// Where it is meant to lead.
    pub reach: Reach,
}

/// Where a port's set-up says that it leads. Rails are tried beyond that too, but one that never
/// connects there is no fault.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Reach {
    /// Perhaps to no other host, as a container runtime's bridge.
    Doubtful,
    /// To its own subnet.
    Subnet,
    /// To other subnets too.
    Routed,
}

impl ModuleInfo {
    /// A module that reaches other hosts, on fabric 0.
    pub fn new(name: String, addresses: Vec<Address>, ranking: Ranking, limits: Limits) -> Self {
        Self {
            name,
            fabric: 0,
            host_only: false,
            addresses,
            ranking,
            limits,
            left_out: String::new(),
            reach: Reach::Routed,
        }
    }
}

/// A port or interface that can be used now, whether or not it has a module.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PortInfo {
    /// The [name](ModuleInfo::name) of its module.
    pub name: String,
    /// Where that would listen, best first, each with the length of its prefix. At least one.
    pub addresses: Vec<(IpAddr, u8)>,
}

impl PortInfo {
    /// A port with these fields.
    pub const fn new(name: String, addresses: Vec<(IpAddr, u8)>) -> Self {
        Self { name, addresses }
    }
}

/// Where a module listens.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Address {
    /// An IP address and port. Modules on one subnet are paired before any others.
    Ip {
        /// The address and port.
        socket: SocketAddr,
        /// The length of the subnet's prefix.
        prefix: u8,
    },
    /// Bytes that only the component understands. Up to 24 of them fit in a card. There may be
    /// none, where the endpoint's id is address enough.
    Opaque(Vec<u8>),
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip { socket, .. } => socket.fmt(f),
            Self::Opaque(bytes) => bytes.iter().try_for_each(|byte| write!(f, "{byte:02x}")),
        }
    }
}

/// The figures by which rails are ordered, with Open MPI's meanings.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Ranking {
    /// Only the working rails with the highest value carry traffic. The others stand by.
    pub exclusivity: u32,
    /// Microseconds. Among equals, the lowest carries the small messages.
    pub latency: u32,
    /// Megabits a second. Breaks a tie in latency.
    pub bandwidth: u32,
    /// How far the port is from the process's memory, in any unit. Breaks a tie in bandwidth.
    pub distance: u8,
    /// Its place among ports that are equal in all else. It differs between the ranks of a host, so
    /// that they spread over the ports.
    pub turn: u8,
}

impl Ranking {
    /// A ranking with these figures.
    pub const fn new(exclusivity: u32, latency: u32, bandwidth: u32) -> Self {
        Self {
            exclusivity,
            latency,
            bandwidth,
            distance: 0,
            turn: 0,
        }
    }
}

/// What a module can carry, and how it wants to be driven. Sizes are bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Limits {
    /// The largest frame, header included, and at least [`Limits::MIN_FRAME`]. A connection
    /// carries the smaller of its two ends' values.
    pub max_frame: u32,
    /// A message that is longer than this, with bml's 32-byte header, waits for its receive and
    /// then goes straight into its buffer.
    pub eager_limit: u32,
    /// How much of a large message one rail is given at a time.
    pub chunk: u32,
    /// How many [kept](crate::Class::Kept) frames a connection holds with ease. bml asks for
    /// acknowledgements often enough to stay below it.
    pub kept_frames: u32,
    /// The same, in bytes.
    pub kept_bytes: u32,
    /// From this length on, [reading](crate::Module::read) beats sending, if the source is
    /// [lasting](crate::Region::lasting). `None` if the module cannot read.
    pub read_lasting_from: Option<u32>,
    /// The same for a source that must be registered for the one transfer.
    pub read_transient_from: Option<u32>,
    /// Set if registering takes time that grows with the length. Memory that is not lasting is then
    /// registered in pieces of about this size, each with one module, while earlier ones are read.
    pub piece: Option<u32>,
    /// The most of a component's rails to one peer that are connected while those work. The others
    /// are dialled when one fails.
    pub most_rails: u8,
    /// Its device alone touches the bytes of a read, so their owners may change them meanwhile, as they
    /// may exposed memory. A module that copies or sums the bytes itself does not allow that.
    pub reads_changing: bool,
    /// Of two endpoints only the one with the lower id may connect. The other asks it to, with a
    /// connection that is closed without being accepted.
    pub one_sided_connect: bool,
    /// [`Depth::Busy`](crate::Depth::Busy) polls make no system call, and the descriptor shows
    /// frames only after [`prepare_wait`](crate::Module::prepare_wait).
    pub polls_memory: bool,
    /// Its listener goes away while the adapter restarts, so a refusal does not show that a peer
    /// which was never reached is dead.
    pub restartable: bool,
}

impl Limits {
    /// Every connection carries frames of this size, so handshakes need no negotiation.
    pub const MIN_FRAME: u32 = 4096;
    /// No frame is larger than this.
    pub const MAX_FRAME: u32 = 4 << 20;

    /// The limits of a module that only sends frames, and whose descriptor shows all its work.
    pub const fn new(max_frame: u32, eager_limit: u32) -> Self {
        Self {
            max_frame,
            eager_limit,
            chunk: 512 << 10,
            kept_frames: u32::MAX,
            kept_bytes: u32::MAX,
            read_lasting_from: None,
            read_transient_from: None,
            piece: None,
            most_rails: u8::MAX,
            reads_changing: false,
            one_sided_connect: false,
            polls_memory: false,
            restartable: false,
        }
    }
}
