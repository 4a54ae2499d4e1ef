//! What the provider offers, and whether that satisfies an application's hints.

use std::ffi::{CStr, c_int};

use crate::abi::*;

/// The name of the provider, and of its one fabric and domain.
pub const NAME: &CStr = c"bml";
pub const INJECT_SIZE: usize = 4096;
/// The parts that one send may have. They are copied together.
pub const SEND_PARTS: usize = 4;
/// The unread completions at which a queue of the default size holds new operations back.
pub const QUEUE_SIZE: usize = 1 << 16;
pub const SEND_DEFAULTS: u64 =
    FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE;
pub const RECEIVE_DEFAULTS: u64 = FI_COMPLETION | FI_MULTI_RECV;

const KINDS: u64 = FI_MSG | FI_TAGGED;
const DIRECTIONS: u64 = FI_SEND | FI_RECV;
const REACH: u64 = FI_LOCAL_COMM | FI_REMOTE_COMM;
const RECEIVE_ONLY: u64 = FI_RECV | FI_DIRECTED_RECV | FI_MULTI_RECV;
/// `FI_REMOTE_CQ_DATA` is no capability, but runtimes ask for it as one.
const CAPS: u64 = KINDS | DIRECTIONS | REACH | RECEIVE_ONLY | FI_REMOTE_CQ_DATA;
const PROTOCOL: u32 = FI_PROV_SPECIFIC | u32::from_be_bytes(*b"\0bml");
const MAX_MESSAGE: usize = isize::MAX as usize;
const DATA_SIZE: usize = size_of::<u64>();
/// Alternating bits: 64 fields, so that any ignore mask is allowed.
const ANY_TAG_FORMAT: u64 = 0xAAAA_AAAA_AAAA_AAAA;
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
}

fn within(asked: u64, offered: u64) -> bool {
    asked & !offered == 0
}

fn or<T: Default + PartialEq>(asked: Option<T>, default: T) -> T {
    asked
        .filter(|asked| *asked != T::default())
        .unwrap_or(default)
}

/// Asking for no kind of message, or no direction, is asking for both.
pub fn with_implied(mut caps: u64) -> u64 {
    for group in [KINDS, DIRECTIONS] {
        if caps & group == 0 {
            caps |= group;
        }
    }
    caps
}

impl Hints<'_> {
    pub fn can_be_met(&self) -> bool {
        let tx = |tx: &fi_tx_attr| {
            within(tx.op_flags, SEND_DEFAULTS)
                && within(tx.msg_order, FI_ORDER_SAS)
                && tx.comp_order == 0
                && tx.inject_size <= INJECT_SIZE
                && tx.size <= QUEUE_SIZE
                && tx.iov_limit <= SEND_PARTS
                && tx.rma_iov_limit == 0
        };
        let rx = |rx: &fi_rx_attr| {
            within(rx.op_flags, RECEIVE_DEFAULTS)
                && within(rx.msg_order, FI_ORDER_SAS)
                && rx.comp_order == 0
                && rx.size <= QUEUE_SIZE
                && rx.iov_limit <= 1
        };
        let ep = |ep: &fi_ep_attr| {
            matches!(ep.r#type, FI_EP_UNSPEC | FI_EP_RDM)
                && matches!(ep.protocol, FI_PROTO_UNSPEC | PROTOCOL)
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
                && domain.auth_key_size == 0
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

    pub fn answer_tx(&self, tx: &mut fi_tx_attr) {
        tx.caps = self.caps() & !RECEIVE_ONLY;
        tx.op_flags = self.tx.map_or(0, |it| it.op_flags);
        tx.msg_order = FI_ORDER_SAS;
        (tx.inject_size, tx.size, tx.iov_limit) = (INJECT_SIZE, QUEUE_SIZE, SEND_PARTS);
    }

    pub fn answer_rx(&self, rx: &mut fi_rx_attr) {
        rx.caps = self.caps() & !FI_SEND;
        rx.op_flags = self.rx.map_or(0, |it| it.op_flags);
        rx.msg_order = FI_ORDER_SAS;
        (rx.size, rx.iov_limit) = (QUEUE_SIZE, 1);
    }

    pub fn answer_ep(&self, ep: &mut fi_ep_attr) {
        (ep.r#type, ep.protocol, ep.protocol_version) = (FI_EP_RDM, PROTOCOL, 1);
        ep.max_msg_size = MAX_MESSAGE;
        ep.mem_tag_format = or(self.ep.map(|it| it.mem_tag_format), ANY_TAG_FORMAT);
        (ep.tx_ctx_cnt, ep.rx_ctx_cnt) = (1, 1);
    }

    pub fn answer_domain(&self, domain: &mut fi_domain_attr) {
        let asked = self.domain;
        domain.threading = or(asked.map(|it| it.threading), FI_THREAD_SAFE);
        domain.control_progress = or(asked.map(|it| it.control_progress), FI_PROGRESS_AUTO);
        domain.data_progress = self.data_progress();
        domain.resource_mgmt = FI_RM_ENABLED;
        domain.av_type = or(asked.map(|it| it.av_type), FI_AV_TABLE);
        domain.cq_data_size = DATA_SIZE;
        (domain.cq_cnt, domain.ep_cnt, domain.cntr_cnt) = (OBJECTS, OBJECTS, OBJECTS);
        (domain.tx_ctx_cnt, domain.rx_ctx_cnt) = (OBJECTS, OBJECTS);
        (domain.max_ep_tx_ctx, domain.max_ep_rx_ctx) = (1, 1);
        domain.caps = REACH;
    }
}
