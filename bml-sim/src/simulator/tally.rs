//! What really happened in the runs. A fault counts only once it has touched something.

use std::fmt;

macro_rules! counts {
    ($($name:ident: $label:literal,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Count {
            $($name,)*
        }

        const LABELS: &[&str] = &[$($label,)*];
    };
}

counts! {
    Reset: "Connections reset",
    Stall: "Stalls that held traffic in both directions",
    OneWayStall: "Stalls that held traffic in one direction",
    Loss: "Losses that swallowed traffic in both directions",
    OneWayLoss: "Losses that swallowed traffic in one direction",
    CutFrame: "Frames cut after part was received in place",
    LateWakeUp: "Connections that woke up late with held traffic",
    Malformed: "Malformed frames delivered",
    Altered: "Packets whose bytes were altered",
    AlteredGreeting: "Greetings altered",
    PortDown: "Ports down",
    DeviceLost: "Devices lost",
    PortVanished: "Ports that vanished",
    LateModule: "Modules opened on ports that appeared or returned",
    ModuleMoved: "Modules that followed a new name or address",
    IdReused: "Modules that took the id of a retired one",
    Piece: "Pieces of frames that were too long for a later path",
    Crossed: "Crossed pairs that carried traffic",
    ActivationFailure: "Failures in `add_procs`",
    RegistrationFailure: "Registrations refused",
    Pause: "Endpoints paused",
    Preemption: "Endpoints stopped in the middle of a poll",
    Kill: "Endpoints killed",
    Crash: "Endpoints lost without a trace",
    DuringWireUp: "Faults aimed at wire-up",
    DuringRendezvous: "Faults aimed at a rendezvous",
    DuringFrame: "Faults aimed at the middle of a frame",
    DuringEager: "Faults aimed at a small message",
    DuringAccess: "Faults aimed at a short access, or at its answer",
    DuringReplay: "Faults aimed at a replay",
    DuringProbe: "Faults aimed at a probe",
    DuringGoodbye: "Faults aimed at a goodbye",
    Suspend: "Transports suspended",
    Drained: "Ports drained",
    DrainRefused: "Drains refused",
    DrainCalledOff: "Drains called off",
    Serviced: "Drained ports taken down",
    LastResort: "Drained rails seen serving as a last resort",
    NewAddress: "Modules resumed on a new address",
    Remove: "Peers removed",
    ReAdd: "Ended peers added again",
    Close: "Endpoints closed amid traffic",
    Exit: "Programs that exited amid traffic",
    Cancel: "Operations cancelled",
    Truncation: "Messages truncated",
    Flood: "Floods beyond a window or budget",
    Burst: "Bursts of small sends",
    BatchLeft: "Bursts that left a batch in the worker",
    TightMemory: "Runs with little memory for unexpected messages",
    Busy: "Sends and reads that found a connection busy",
    SlowRun: "Runs over slow links",
    SickRun: "Runs with a sick rail beside a sound one",
    SegmentLost: "Segments that slow links dropped",
    DialDropped: "Dials that NAT or a dead rail dropped",
    AddressLearned: "First contacts over an address that no card held",
    CalledBack: "First contacts with a rank behind NAT",
    Reorder: "Frames that overtook another queue",
    Failover: "Failovers",
    Failback: "Failbacks",
    Degraded: "Rails called degraded",
    Recovered: "Rails called well again",
    PeerFailed: "Peers given up",
    Replayed: "Frames replayed",
    Duplicate: "Duplicates dropped",
    Read: "Reads that landed",
    Confirmation: "Flushes, removals and closes that confirmed delivery",
    Delivery: "Messages delivered and checked",
    WithoutData: "Of those, messages with no data value",
    ReceivedNow: "Of those, messages that `receive_now` took",
    AccessRun: "Runs with one-sided access",
    StreamRun: "Streams of atomics that outlasted the peer timeout",
    Access: "Accesses carried out",
    AccessLost: "Accesses that ended with their channel",
    AccessFlushed: "Accesses that a flush answered for",
    FetchChecked: "Fetches checked against the order of accesses",
    Drawn: "Values drawn from a shared counter",
    AtomicReplayed: "Atomics taken back from a connection for replay",
    LatePut: "Puts that woke up after their replay had arrived",
    LockHeld: "Locks taken and released",
    LockContended: "Locks found taken",
    UnknownKey: "Accesses refused for their key",
    OutOfRange: "Accesses refused for their range",
    Misaligned: "Accesses refused for their alignment",
    Denied: "Accesses refused for lack of a right",
    RevokedMidway: "Accesses cut short by a revocation",
    RevokeWaited: "Revocations that met reads",
    RevokeForced: "Revocations that stopped reads",
    ReadOfExposed: "Reads of exposed memory",
    ReadIntoExposed: "Reads into exposed memory",
    ChurnedGet: "Gets of bytes that their owner was changing",
    ExposedScan: "Searches of exposed memory after a packet was altered",
    Chatter: "Packets other than echoes",
    WakeUp: "Wake-ups of an endpoint",
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tally([u64; LABELS.len()]);

impl Default for Tally {
    fn default() -> Self {
        Self([0; LABELS.len()])
    }
}

impl Tally {
    pub fn add(&mut self, count: Count, times: u64) {
        self.0[count as usize] += times;
    }

    pub fn note(&mut self, count: Count) {
        self.add(count, 1);
    }

    pub fn get(&self, count: Count) -> u64 {
        self.0[count as usize]
    }

    pub fn merge(&mut self, other: &Self) {
        (self.0.iter_mut().zip(other.0)).for_each(|(sum, times)| *sum += times);
    }

    pub fn never_seen(&self) -> Vec<&'static str> {
        let rows = LABELS.iter().zip(self.0);
        rows.filter_map(|(label, times)| (times == 0).then_some(*label))
            .collect()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| What happened | Times |\n|---|--:|")?;
        (LABELS.iter().zip(self.0))
            .try_for_each(|(label, times)| writeln!(f, "| {label} | {times} |"))
    }
}
