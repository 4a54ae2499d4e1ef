//! The parameters of the channel and of failover.

use std::time::Duration;

use mca_params::{Params, Size, Source};

use crate::wire::{Credit, MIN_WINDOW};

const MILLISECOND: Duration = Duration::from_millis(1);
const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
const NO_LIMIT: u64 = 1 << 40;
/// Keeps the tables of waiting messages within their 32-bit indices.
const LARGEST_BUDGET: u64 = 128 << 30;
/// Where no adapter could do the copying, a rendezvous pays for its round trip only above this.
const LONGEST_SHORT_ACCESS: usize = 256 << 10;

mca_params::declare! {
    /// How long work may wait without progress before its rail is suspected of having failed. Traffic
    /// leaves a rail that stalls or lags much sooner, after times that scale with this.
    static SUSPECT_TIMEOUT: Duration = "bml_suspect_timeout", default "50ms", range MILLISECOND..=YEAR;
    /// How long work may wait on a peer that answers on no rail before the peer is given up.
    static PEER_TIMEOUT: Duration = "bml_peer_timeout", default "300s", range MILLISECOND..=YEAR;
    /// How long a peer's host may refuse every connection before the peer is taken for dead. A
    /// firewall can refuse too. A peer that was seen to close its connections is given up sooner.
    static REFUSAL_TIMEOUT: Duration = "bml_refusal_timeout", default "20s", range MILLISECOND..=YEAR;
    /// How long a connect or a step of a handshake may take before another is tried, and how long
    /// the first message waits for a better transport once a worse one is connected. On a slow path
    /// a connect or a step gets up to 20 times this.
    static CONNECT_TIMEOUT: Duration = "bml_connect_timeout", default "3s", range MILLISECOND..=YEAR;
    /// How long closing, removing a peer or suspending a transport waits for peers to confirm. Unless
    /// this is set, a live peer that is still owed messages is waited for up to bml_peer_timeout.
    static CLOSE_TIMEOUT: Duration = "bml_close_timeout", default "10s", range Duration::ZERO..=YEAR;
    /// The least time that a failed rail is held out while another works. It doubles, up to 256
    /// times, whenever the rail fails again within 5 seconds of its return, unless the other crawls.
    static FAILBACK_DELAY: Duration = "bml_failback_delay", default "100ms", range Duration::ZERO..=YEAR;
    /// With more peers than this in use, a standby behind shared memory is connected only when it is
    /// needed. Otherwise a host would hold a pair of sockets for each pair of its ranks.
    static STANDBY_PEER_LIMIT: u32 = "bml_standby_peer_limit", default "16", range 0..=1 << 30;
    /// The most that is kept for replay to one peer. A pair uses the smaller of its two values.
    static REPLAY_LIMIT: Size = "bml_replay_limit", default "4M", range MIN_WINDOW as u64..=1 << 30;
    /// The memory for messages that wait for a receive, from all peers together, beyond a small reserve
    /// for each. Past three quarters of it peers send headers only, and past all of it their sends
    /// wait. 0 means a quarter of the memory that the process may use, divided among its host's ranks.
    static UNEXPECTED_BUDGET: Size = "bml_unexpected_budget", default "0", range 0..=1 << 46;
    /// The most payload from one peer that may wait for a receive. Beyond it the peer sends
    /// headers only, and its sends complete when they are received. If it is lowered, it also replaces
    /// 8M as the longest message that survives a shorter receive which is given up.
    static UNEXPECTED_LIMIT: Size = "bml_unexpected_limit", default "1024G", range Credit::INITIAL.bytes..=NO_LIMIT;
    /// The most messages from one peer that may wait for a receive. Beyond it the peer's sends wait.
    static UNEXPECTED_MESSAGES: u64 = "bml_unexpected_messages", default "1073741824", range Credit::INITIAL.messages..=1 << 30;
    /// The most sends and receives that may be unfinished at one time.
    static MAX_OPERATIONS: u32 = "bml_max_operations", default "4194304", range 1..=1 << 30;
}

/// The memory that a process may use, in bytes.
#[derive(Debug, Clone, Copy)]
pub struct MemoryLimits {
    /// Together with the other ranks on its host.
    pub shared: u64,
    /// Whatever they use.
    pub own: u64,
}

impl MemoryLimits {
    /// For a process with no limit of its own.
    pub fn shared(shared: u64) -> Self {
        let own = u64::MAX;
        Self { shared, own }
    }
}

/// The values of the `bml_*` parameters above, under their names.
#[derive(Debug, Clone)]
#[expect(missing_docs)]
pub struct Settings {
    pub suspect_timeout: Duration,
    pub peer_timeout: Duration,
    pub refusal_timeout: Duration,
    /// The user chose it, so it also binds for a peer that was never reached over shared memory.
    pub refusal_timeout_binds: bool,
    pub connect_timeout: Duration,
    pub close_timeout: Duration,
    /// The user chose `close_timeout`, so it also binds while a live peer is owed messages.
    pub close_timeout_binds: bool,
    pub failback_delay: Duration,
    pub standby_peer_limit: u32,
    pub replay_limit: u32,
    pub unexpected_budget: u64,
    /// The limits for each peer.
    pub unexpected: Credit,
    pub max_operations: u32,
    /// The longest put or get that is no rendezvous. Only tests change it.
    pub longest_short_access: usize,
    /// `bml_inject` is set.
    pub rehearses: bool,
}

impl Settings {
    /// Reads them.
    pub fn new(params: &Params) -> Self {
        Self {
            suspect_timeout: params.get(&SUSPECT_TIMEOUT),
            rehearses: (params.find("bml_inject")).is_ok_and(|it| *it.source() != Source::Default),
            peer_timeout: params.get(&PEER_TIMEOUT),
            refusal_timeout: params.get(&REFUSAL_TIMEOUT),
            refusal_timeout_binds: !params.is_default(&REFUSAL_TIMEOUT),
            connect_timeout: params.get(&CONNECT_TIMEOUT),
            close_timeout: params.get(&CLOSE_TIMEOUT),
            close_timeout_binds: !params.is_default(&CLOSE_TIMEOUT),
            failback_delay: params.get(&FAILBACK_DELAY),
            standby_peer_limit: params.get(&STANDBY_PEER_LIMIT),
            replay_limit: params.get(&REPLAY_LIMIT).bytes() as u32,
            unexpected_budget: params.get(&UNEXPECTED_BUDGET).bytes(),
            unexpected: Credit {
                bytes: params.get(&UNEXPECTED_LIMIT).bytes(),
                messages: params.get(&UNEXPECTED_MESSAGES),
            },
            max_operations: params.get(&MAX_OPERATIONS),
            longest_short_access: LONGEST_SHORT_ACCESS,
        }
    }

    /// The budget for unexpected messages, if this many ranks share the host.
    pub(crate) fn budget(&self, memory: MemoryLimits, local_ranks: u32) -> u64 {
        LARGEST_BUDGET.min(match self.unexpected_budget {
            0 => (memory.shared / u64::from(local_ranks.max(1))).min(memory.own) / 4,
            chosen => chosen,
        })
    }

    /// The longest message that is kept whole for a shorter receive which may be given up.
    pub(crate) fn spill_limit(&self) -> u64 {
        match self.unexpected.bytes {
            NO_LIMIT => 8 << 20,
            chosen => chosen,
        }
    }

    /// Without a wire, silence can only be a busy peer, and a handshake that is given up starts
    /// again behind all the others. Several must still fit in the peer timeout.
    pub fn timeout_within_host(&self) -> Duration {
        self.longest_timeout()
    }

    /// The most that a connect or a step of a handshake gets, however slow its path.
    pub fn longest_timeout(&self) -> Duration {
        (20 * self.connect_timeout)
            .min(self.peer_timeout / 5)
            .max(self.connect_timeout)
    }

    /// How often a busy peer is looked at, and how long an acknowledgement then waits for a
    /// frame to ride on.
    pub fn tick(&self) -> Duration {
        (self.suspect_timeout / 10).min(5 * MILLISECOND)
    }

    /// How often lasting receives are looked at, to see whether a message can still come.
    pub(crate) fn look_period(&self) -> Duration {
        (self.peer_timeout / 16).min(Duration::from_secs(1))
    }
}
