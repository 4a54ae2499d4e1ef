//! The `btl_tcp_*` parameters.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::time::Duration;

use btl_core::{Fault, FaultKind, Limits, Ranking};
use mca_params::{Filter, InterfaceList, Param, Params, Size};

use crate::buffers;
use crate::interfaces::{Interface, Kind};
use crate::socket::Buffers;

mca_params::declare! {
    /// The only interfaces to use: names, globs or CIDR blocks. A block selects just the addresses
    /// inside it.
    static IF_INCLUDE: InterfaceList = "btl_tcp_if_include", default "";
    /// Interfaces not to use: names, globs or CIDR blocks. A block removes every interface that
    /// has an address inside it.
    static IF_EXCLUDE: InterfaceList = "btl_tcp_if_exclude", default "", opposes IF_INCLUDE;
    /// An address family not to use: 4 for IPv4, 6 for IPv6, 0 for neither.
    static DISABLE_FAMILY: Disabled = "btl_tcp_disable_family", default "0";
    /// The lowest port to listen on with IPv4. With 0, IPv6's range applies if it has one, and
    /// otherwise the kernel chooses.
    static PORT_MIN_V4: u16 = "btl_tcp_port_min_v4", default "0";
    /// How many ports to try with IPv4, from the lowest. 0 means all up to 65535.
    static PORT_RANGE_V4: u16 = "btl_tcp_port_range_v4", default "0";
    /// The lowest port to listen on with IPv6. With 0, IPv4's range applies if it has one, and
    /// otherwise the kernel chooses.
    static PORT_MIN_V6: u16 = "btl_tcp_port_min_v6", default "0";
    /// How many ports to try with IPv6, from the lowest. 0 means all up to 65535.
    static PORT_RANGE_V6: u16 = "btl_tcp_port_range_v6", default "0";
    /// Each socket's send buffer. With 0 the kernel tunes it, which is usually faster. A size
    /// above `net.core.wmem_max` draws a warning.
    static SNDBUF: Size = "btl_tcp_sndbuf", default "0", range 0..=1 << 30;
    /// Each socket's receive buffer. With 0 the kernel tunes it, which is usually faster. A size
    /// above `net.core.rmem_max` draws a warning.
    static RCVBUF: Size = "btl_tcp_rcvbuf", default "0", range 0..=1 << 30;
    /// TCP's rank among transports. Only the working rails with the highest value carry traffic.
    static EXCLUSIVITY: u32 = "btl_tcp_exclusivity", default "100";
    /// The latency to advertise, in microseconds. With 0 it is 10 for loopback, 200 for a bridge
    /// and 100 for any other interface.
    static LATENCY: u32 = "btl_tcp_latency", default "0";
    /// The bandwidth to advertise, in megabits a second. With 0 it is the link's speed, or 1000 if
    /// that is unknown.
    static BANDWIDTH: u32 = "btl_tcp_bandwidth", default "0";
    /// The longest message, with its 32-byte header, that is sent without waiting for its receive.
    static EAGER_LIMIT: Size = "btl_tcp_eager_limit", default "65k", range 0..=2 << 20;
    /// The most payload in one frame. If set, it also caps the eager limit; if not, it grows to
    /// fit the eager limit.
    static MAX_SEND_SIZE: Size = "btl_tcp_max_send_size", default "256k", range 4096..=2 << 20;
    /// How much of a large message one TCP rail is given at a time.
    static CHUNK_SIZE: Size = "btl_tcp_chunk_size", default "1M", range 4096..=1 << 30;
    /// Which connections carry a CRC32C: `remote` for all but loopback, `always` or `never`. One
    /// does if either end wants it. Without it, bytes that a switch alters can be delivered.
    static CHECKSUM: Checksums = "btl_tcp_checksum", default "remote";
    /// How long a new connection may take to send its greeting before it is closed.
    static GREETING_TIMEOUT: Duration = "btl_tcp_greeting_timeout", default "10s",
        range Duration::from_millis(1)..=Duration::from_secs(3600);
}

/// Room in a frame for bml's header, so that a payload of the stated size fits.
const HEADER_ROOM: u32 = 128;
/// Acknowledgements this frequent keep the log in cache, and still fill a fast link.
const KEPT_BYTES: u32 = 4 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
struct Disabled(u8);

impl mca_params::Value for Disabled {
    const KIND: &'static str = "integer";

    fn parse(text: &str) -> Result<Self, String> {
        match u8::parse(text) {
            Ok(family @ (0 | 4 | 6)) => Ok(Self(family)),
            _ => Err("expected 4 to disable IPv4, 6 to disable IPv6, or 0 to use both".into()),
        }
    }

    fn reported(&self) -> Option<mca_params::Reported> {
        Some(mca_params::Reported::Integer(self.0.into()))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Checksums {
    Remote,
    Always,
    Never,
}

impl Checksums {
    pub(crate) fn are_wanted_on(self, local: IpAddr) -> bool {
        self == Self::Always || (self == Self::Remote && !local.is_loopback())
    }
}

impl mca_params::Value for Checksums {
    fn parse(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "remote" => Ok(Self::Remote),
            "always" => Ok(Self::Always),
            "never" => Ok(Self::Never),
            _ => Err("expected remote, always or never".into()),
        }
    }
}

/// Ports that the user allows, and the parameters that said so.
#[derive(Clone)]
pub(crate) struct PortRange {
    pub(crate) ports: RangeInclusive<u16>,
    pub(crate) names: [&'static str; 2],
}

impl PortRange {
    fn read(params: &Params, min: &Param<u16>, count: &Param<u16>) -> Result<Option<Self>, Fault> {
        let names = [min.name(), count.name()];
        let (first, count) = match (params.get(min), params.get(count)) {
            (0, 0) => return Ok(None),
            (0, count) => (1024, count),
            both => both,
        };
        let last = match count {
            0 => Some(u16::MAX),
            _ => first.checked_add(count - 1),
        };
        let ports = first..=last.ok_or_else(|| {
            let [min, range] = names;
            let message = format!("{count} ports from {first} pass 65535; lower {min} or {range}");
            Fault::new(FaultKind::Parameter, message)
        })?;
        Ok(Some(Self { ports, names }))
    }
}

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) filter: Filter,
    disabled: Disabled,
    pub(crate) ports_v4: Option<PortRange>,
    pub(crate) ports_v6: Option<PortRange>,
    pub(crate) buffers: Buffers,
    pub(crate) checksums: Checksums,
    pub(crate) greeting_timeout: Duration,
    pub(crate) limits: Limits,
    ranking: Ranking,
}

impl Settings {
    /// With `warns`, it logs what the host will not allow.
    pub(crate) fn read(params: &Params, warns: bool) -> Result<Self, Fault> {
        // Every size's range fits in 32 bits.
        let size = |param| params.get::<Size>(param).bytes() as u32;
        let mut payload = size(&MAX_SEND_SIZE);
        if params.is_default(&MAX_SEND_SIZE) {
            payload = payload.max(size(&EAGER_LIMIT));
        }
        let mut limits = Limits::new(payload + HEADER_ROOM, size(&EAGER_LIMIT).min(payload));
        limits.chunk = size(&CHUNK_SIZE);
        limits.kept_bytes = KEPT_BYTES;
        Ok(Self {
            filter: params.filter(&IF_INCLUDE, &IF_EXCLUDE),
            disabled: params.get(&DISABLE_FAMILY),
            ports_v4: PortRange::read(params, &PORT_MIN_V4, &PORT_RANGE_V4)?,
            ports_v6: PortRange::read(params, &PORT_MIN_V6, &PORT_RANGE_V6)?,
            buffers: Buffers {
                send: buffers::SEND.fit(size(&SNDBUF) as usize, warns),
                receive: buffers::RECEIVE.fit(size(&RCVBUF) as usize, warns),
            },
            checksums: params.get(&CHECKSUM),
            greeting_timeout: params.get(&GREETING_TIMEOUT),
            limits,
            ranking: Ranking::new(
                params.get(&EXCLUSIVITY),
                params.get(&LATENCY),
                params.get(&BANDWIDTH),
            ),
        })
    }

    pub(crate) fn allows_family(&self, address: IpAddr) -> bool {
        self.disabled != Disabled(if address.is_ipv4() { 4 } else { 6 })
    }

    pub(crate) fn ranking(&self, interface: &Interface) -> Ranking {
        let mut ranking = self.ranking;
        if ranking.latency == 0 {
            ranking.latency = match interface.kind {
                Kind::Loopback if interface.is_host_only() => 10,
                Kind::Device | Kind::Virtual | Kind::Loopback => 100,
                Kind::Bridge => 200,
            };
        }
        if ranking.bandwidth == 0 {
            ranking.bandwidth = interface.speed().unwrap_or(1000);
        }
        ranking
    }
}
