//! The `btl_sm_*` parameters, and what follows from them.

use btl_core::{Address, Limits, ModuleInfo, Ranking};
use mca_params::{Params, Size};

use crate::ring::{self, REGION_UNIT};

mca_params::declare! {
    /// Rank of shared memory among the transports. Only the highest that works carries traffic.
    static EXCLUSIVITY: u32 = "btl_sm_exclusivity", default "65535";
    /// Latency in microseconds, used to order transports of equal exclusivity.
    static LATENCY: u32 = "btl_sm_latency", default "1";
    /// Bandwidth in megabits a second, used to break a tie in latency.
    static BANDWIDTH: u32 = "btl_sm_bandwidth", default "160000";
    /// Longer messages, counting a 32-byte header, wait for their receive. If
    /// btl_sm_max_send_size is set, values above it are lowered to it.
    static EAGER_LIMIT: Size = "btl_sm_eager_limit", default "65k", range 0..=2 << 20;
    /// The most payload in one frame. Longer messages cross the ring in pieces of this size. An
    /// endpoint with more than 16 connections uses no more than 32k, to keep its rings small. The
    /// default is lowered to an eighth of btl_sm_ring_size, but not below 32k.
    static MAX_SEND_SIZE: Size = "btl_sm_max_send_size", default "128k", range 4096..=2 << 20;
    /// The size that a busy ring may grow to, raised if need be to hold four frames. Each
    /// connection has one ring each way, and the dialling side's value applies.
    static RING_SIZE: Size = "btl_sm_ring_size", default "1M", range 65536..=256 << 20;
    /// How much all of an endpoint's outgoing rings together may grow for speed. Once it is
    /// spent, a ring grows only as far as its frames require.
    static GROWTH_LIMIT: Size = "btl_sm_growth_limit", default "4M", range 0..=1 << 40;
    /// Whether a long stream may be written with non-temporal stores when a trial shows them to be
    /// faster, as they are between cores that share no cache.
    static NONTEMPORAL: bool = "btl_sm_nontemporal", default "true";
    /// Whether a receiver may copy straight out of the sender's memory.
    static SINGLE_COPY: bool = "btl_sm_single_copy", default "true";
    /// Messages from alloc_mem buffers are copied directly from this length on. 0 means never.
    static SINGLE_COPY_MAPPED_FROM: Size =
        "btl_sm_single_copy_mapped_from", default "32k", range 0..=1 << 31;
    /// Messages from ordinary memory are copied by cross-memory attach from this length on. 0
    /// means never, which is faster while sender and receiver each have a core. If the kernel
    /// denies it, as Yama does, there is a warning.
    static SINGLE_COPY_FROM: Size = "btl_sm_single_copy_from", default "0", range 0..=1 << 31;
}

/// Room in a frame for bml's header, so that payloads stay powers of two.
const HEADER_ROOM: u32 = 64;
const LEAST_DEFAULT_FRAME: u32 = 32 << 10;
/// No threshold for single copies lowers the default eager limit further than this.
const LEAST_EAGER_LIMIT: u32 = 32 << 10;

pub(crate) struct Settings {
    pub(crate) info: ModuleInfo,
    /// The bytes of one direction of a segment.
    pub(crate) region: usize,
    pub(crate) growth_limit: usize,
    pub(crate) nontemporal: bool,
    pub(crate) membarrier: bool,
    pub(crate) single_copy: bool,
}

impl Settings {
    pub(crate) fn new(params: &Params) -> Self {
        let bytes = |size: Size| u32::try_from(size.bytes()).unwrap_or(u32::MAX);
        let single_copy = params.get(&SINGLE_COPY);
        let threshold = |size| Some(bytes(size)).filter(|&from| single_copy && from > 0);

        let mut payload = bytes(params.get(&MAX_SEND_SIZE));
        // The default frame must not enlarge a ring that the user has made small.
        if params.is_default(&MAX_SEND_SIZE) {
            payload = payload.min((bytes(params.get(&RING_SIZE)) / 8).max(LEAST_DEFAULT_FRAME));
        }
        let transient_from = threshold(params.get(&SINGLE_COPY_FROM));
        let mut eager_limit = bytes(params.get(&EAGER_LIMIT));
        if !params.is_default(&MAX_SEND_SIZE) {
            eager_limit = eager_limit.min(payload);
        }
        // Eager messages go through the ring, so the default gives way to a wish for single copies.
        if params.is_default(&EAGER_LIMIT) {
            eager_limit =
                eager_limit.min(transient_from.unwrap_or(u32::MAX).max(LEAST_EAGER_LIMIT));
        }
        let mut limits = Limits::new(payload + HEADER_ROOM, eager_limit);
        limits.polls_memory = true;
        limits.read_transient_from = transient_from;
        limits.read_lasting_from = threshold(params.get(&SINGLE_COPY_MAPPED_FROM));

        let ranking = Ranking::new(
            params.get(&EXCLUSIVITY),
            params.get(&LATENCY),
            params.get(&BANDWIDTH),
        );
        let addresses = vec![Address::Opaque(Vec::new())];
        let mut info = ModuleInfo::new("memory".to_owned(), addresses, ranking, limits);
        info.host_only = true;

        let region = (bytes(params.get(&RING_SIZE)) as usize)
            .max(4 * ring::room_for(limits.max_frame as usize))
            .next_multiple_of(REGION_UNIT);
        Self {
            info,
            region,
            growth_limit: usize::try_from(params.get(&GROWTH_LIMIT).bytes()).unwrap_or(usize::MAX),
            nontemporal: params.get(&NONTEMPORAL),
            membarrier: params.get(&bml_host::MEMBARRIER),
            single_copy,
        }
    }
}

#[test]
fn the_eager_limit_gives_way_to_what_the_user_sets() {
    for (name, value, wanted) in [
        ("btl_sm_ring_size", "1M", 65 << 10),
        ("btl_sm_eager_limit", "1M", 1 << 20),
        ("btl_sm_max_send_size", "8k", 8 << 10),
        ("btl_sm_single_copy_from", "64k", 64 << 10),
        ("btl_sm_single_copy_from", "4k", 32 << 10),
    ] {
        let params = Params::builder().isolated().set(name, value).load();
        let limits = Settings::new(&params.unwrap()).info.limits;
        assert_eq!(limits.eager_limit, wanted, "{name}={value}");
    }
}
