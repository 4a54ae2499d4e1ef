//! What the provider offers, and whether that satisfies an application's hints.

use std::ffi::{CStr, c_int};

use crate::abi::*;
use crate::address::{AddressBytes, Service};

/// The name of the provider, and of its one fabric and domain.
pub const NAME: &CStr = c"bml";
pub const INJECT_SIZE: usize = 4096;
/// For an endpoint whose sends wait to be confirmed, which an inject never does. It is TCP's default
/// eager limit, so a longer message waits for its receiver there in any case.
const CONFIRMING_INJECT_SIZE: usize = (64 << 10) - 32;
/// The parts that one buffer may have. They are copied together.
pub const PARTS: usize = 4;
/// A peer acknowledges a message only after matching or storing it, which meets both levels.
pub const CONFIRMED: u64 = FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE;
/// The unread completions at which a queue of the default size holds new operations back.
pub const QUEUE_SIZE: usize = 1 << 16;
pub const SEND_DEFAULTS: u64 =
    FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE;
pub const RECEIVE_DEFAULTS: u64 = FI_COMPLETION | FI_MULTI_RECV;

const MESSAGES: u64 = FI_MSG | FI_TAGGED;
const DIRECTIONS: u64 = FI_SEND | FI_RECV;
const ONE_SIDED: u64 = FI_RMA | FI_ATOMIC;
const ACCESSES: u64 = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
const REACH: u64 = FI_LOCAL_COMM | FI_REMOTE_COMM;
const TRANSMIT_ONLY: u64 = FI_SEND | FI_READ | FI_WRITE;
const RECEIVE_ONLY: u64 =
    FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE | FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE;
/// `FI_REMOTE_CQ_DATA` is no capability, but runtimes ask for it as one.
const CAPS: u64 = MESSAGES | ONE_SIDED | REACH | TRANSMIT_ONLY | RECEIVE_ONLY | FI_REMOTE_CQ_DATA;
/// Messages keep their order, and so do one-sided operations, but neither waits for the other.
const ORDER: u64 = FI_ORDER_SAS
    | (FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW)
    | (FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW)
    | (FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW);
const KEY_SIZE: usize = size_of::<u64>();
/// Only memory limits them.
const REGIONS: usize = 1 << 24;
const PROTOCOL: u32 = FI_PROV_SPECIFIC | u32::from_be_bytes(*b"\0bml");
const PROTOCOL_VERSION: u32 = 1;
const MAX_MESSAGE: usize = isize::MAX as usize;
const DATA_SIZE: usize = size_of::<u64>();
/// Alternating bits: 64 fields, so that any ignore mask is allowed.
const ANY_TAG_FORMAT: u64 = 0xAAAA_AAAA_AAAA_AAAA;
/// New in libfabric 1.21. It only allows a provider to lock less.
const FI_PROGRESS_CONTROL_UNIFIED: c_int = 3;
/// Only memory and descriptors limit the objects in a domain.
const OBJECTS: usize = 1 << 10;

/// The attributes that an application asked for. Zero means that it does not care.
#[derive(Default)]
pub struct Hints<'a> {
    pub caps: u64,
    pub tx: Option<&'a fi_tx_attr>,
    pub rx: Option<&'a fi_rx_attr>,
    pub ep: Option<&'a fi_ep_attr>,
    pub domain: Option<&'a fi_domain_attr>,
    pub source: Option<Service>,
    pub destination: Option<AddressBytes>,
}

fn within(asked: u64, offered: u64) -> bool {
    asked & !offered == 0
}

fn or<T: Default + PartialEq>(asked: Option<T>, default: T) -> T {
    asked
        .filter(|asked| *asked != T::default())
        .unwrap_or(default)
}

/// Asking for no kind of transfer is asking for messages, unless only accesses are named. Asking for
/// a kind with none of its directions is asking for all of them.
pub fn with_implied(mut caps: u64) -> u64 {
    if caps & (MESSAGES | ONE_SIDED) == 0 {
        caps |= if caps & ACCESSES == 0 || caps & DIRECTIONS != 0 {
            MESSAGES
        } else {
            ONE_SIDED
        };
    }
    for (kinds, directions) in [(MESSAGES, DIRECTIONS), (ONE_SIDED, ACCESSES)] {
        if caps & kinds != 0 && caps & directions == 0 {
            caps |= directions;
        }
    }
    caps
}

impl Hints<'_> {
    pub fn can_be_met(&self) -> bool {
        let tx = |tx: &fi_tx_attr| {
            within(tx.op_flags, SEND_DEFAULTS)
                && within(tx.msg_order, ORDER)
                && tx.comp_order == 0
                && tx.inject_size <= CONFIRMING_INJECT_SIZE
                && tx.size <= QUEUE_SIZE
                && tx.iov_limit <= PARTS
                && tx.rma_iov_limit <= 1
        };
        let rx = |rx: &fi_rx_attr| {
            within(rx.op_flags, RECEIVE_DEFAULTS)
                && within(rx.msg_order, ORDER)
                && rx.comp_order == 0
                && rx.size <= QUEUE_SIZE
                && rx.iov_limit <= PARTS
        };
        let ep = |ep: &fi_ep_attr| {
            matches!(ep.r#type, FI_EP_UNSPEC | FI_EP_RDM)
                && matches!(ep.protocol, FI_PROTO_UNSPEC | PROTOCOL)
                && ep.protocol_version <= PROTOCOL_VERSION
                && ep.max_order_raw_size.max(ep.max_order_war_size) <= MAX_MESSAGE
                && ep.max_order_waw_size <= MAX_MESSAGE
                && ep.max_msg_size <= MAX_MESSAGE
                && ep.tx_ctx_cnt.max(ep.rx_ctx_cnt) <= 1
                && ep.auth_key_size == 0
        };
        let domain = |domain: &fi_domain_attr| {
            within(domain.caps, REACH)
                && domain.cq_data_size <= DATA_SIZE
                && domain.cq_cnt.max(domain.ep_cnt).max(domain.cntr_cnt) <= OBJECTS
                && domain.max_ep_tx_ctx.max(domain.max_ep_rx_ctx) <= 1
                && domain.max_ep_stx_ctx.max(domain.max_ep_srx_ctx) == 0
                && domain.tx_ctx_cnt.max(domain.rx_ctx_cnt) <= OBJECTS
                && domain.auth_key_size == 0
                && domain.mr_key_size <= KEY_SIZE
                && domain.mr_iov_limit <= 1
                && domain.mr_cnt <= REGIONS
                && domain.max_err_data == 0
                && (0..=FI_THREAD_ENDPOINT).contains(&domain.threading)
                && (0..=FI_PROGRESS_MANUAL).contains(&domain.data_progress)
                && (0..=FI_PROGRESS_CONTROL_UNIFIED).contains(&domain.control_progress)
                && (0..=FI_RM_ENABLED).contains(&domain.resource_mgmt)
                && (0..=FI_AV_TABLE).contains(&domain.av_type)
        };
        within(self.asked_caps(), CAPS)
            && self.tx.is_none_or(tx)
            && self.rx.is_none_or(rx)
            && self.ep.is_none_or(ep)
            && self.domain.is_none_or(domain)
    }

    fn asked_caps(&self) -> u64 {
        self.caps | self.tx.map_or(0, |tx| tx.caps) | self.rx.map_or(0, |rx| rx.caps)
    }

    fn data_progress(&self) -> c_int {
        or(self.domain.map(|it| it.data_progress), FI_PROGRESS_MANUAL)
    }

    /// A primary capability changes what calls do, so it is given only when asked for.
    pub fn caps(&self) -> u64 {
        match self.asked_caps() {
            0 => CAPS & !FI_REMOTE_CQ_DATA,
            asked => with_implied(asked) | REACH,
        }
    }

    /// No mode is needed. Random keys and virtual addresses are used if the application allows them.
    fn mr_mode(&self) -> c_int {
        match self.domain.map_or(0, |it| it.mr_mode) {
            old @ (FI_MR_BASIC | FI_MR_SCALABLE) => old,
            _ if self.caps() & ONE_SIDED == 0 => 0,
            allowed => allowed & (FI_MR_PROV_KEY | FI_MR_VIRT_ADDR),
        }
    }

    pub fn inject_size(&self) -> usize {
        let needs_more =
            |tx: &fi_tx_attr| tx.op_flags & CONFIRMED != 0 || tx.inject_size > INJECT_SIZE;
        match self.tx.is_some_and(needs_more) {
            true => CONFIRMING_INJECT_SIZE,
            false => INJECT_SIZE,
        }
    }

    pub fn answer_tx(&self, tx: &mut fi_tx_attr) {
        tx.caps = self.caps() & !(RECEIVE_ONLY | REACH);
        tx.op_flags = self.tx.map_or(0, |it| it.op_flags);
        (tx.msg_order, tx.rma_iov_limit) = (ORDER, 1);
        (tx.inject_size, tx.size, tx.iov_limit) = (self.inject_size(), QUEUE_SIZE, PARTS);
    }

    pub fn answer_rx(&self, rx: &mut fi_rx_attr) {
        rx.caps = self.caps() & !(TRANSMIT_ONLY | REACH);
        rx.op_flags = self.rx.map_or(0, |it| it.op_flags);
        rx.msg_order = ORDER;
        (rx.size, rx.iov_limit) = (QUEUE_SIZE, PARTS);
    }

    pub fn answer_ep(&self, ep: &mut fi_ep_attr) {
        (ep.r#type, ep.protocol, ep.protocol_version) = (FI_EP_RDM, PROTOCOL, PROTOCOL_VERSION);
        (ep.max_msg_size, ep.max_order_raw_size) = (MAX_MESSAGE, MAX_MESSAGE);
        (ep.max_order_war_size, ep.max_order_waw_size) = (MAX_MESSAGE, MAX_MESSAGE);
        ep.mem_tag_format = or(self.ep.map(|it| it.mem_tag_format), ANY_TAG_FORMAT);
        (ep.tx_ctx_cnt, ep.rx_ctx_cnt) = (1, 1);
    }

    pub fn answer_domain(&self, domain: &mut fi_domain_attr) {
        let asked = self.domain;
        domain.threading = or(asked.map(|it| it.threading), FI_THREAD_SAFE);
        domain.control_progress = or(asked.map(|it| it.control_progress), FI_PROGRESS_AUTO);
        domain.data_progress = self.data_progress();
        domain.resource_mgmt = FI_RM_ENABLED;
        domain.av_type = asked.map_or(FI_AV_UNSPEC, |it| it.av_type);
        (domain.cq_data_size, domain.mr_mode) = (DATA_SIZE, self.mr_mode());
        (domain.mr_key_size, domain.mr_iov_limit, domain.mr_cnt) = (KEY_SIZE, 1, REGIONS);
        (domain.cq_cnt, domain.ep_cnt, domain.cntr_cnt) = (OBJECTS, OBJECTS, OBJECTS);
        (domain.tx_ctx_cnt, domain.rx_ctx_cnt) = (OBJECTS, OBJECTS);
        (domain.max_ep_tx_ctx, domain.max_ep_rx_ctx) = (1, 1);
        domain.caps = REACH;
    }
}
