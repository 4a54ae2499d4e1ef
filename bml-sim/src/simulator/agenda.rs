//! What the programs and the fault injector are going to do, and when.

use std::collections::BTreeMap;

use super::clock::Micros;
use super::network::Flavour;

/// Something that a node's program does. Other nodes are named by their index.
#[derive(Debug, Clone, Copy)]
pub enum Action {
    Send {
        to: usize,
        tag: u64,
        len: usize,
    },
    /// Sends more than a window or a budget holds.
    Flood {
        to: usize,
        count: usize,
        len: usize,
    },
    /// Sends many small messages without polling in between.
    Burst {
        to: usize,
        count: usize,
    },
    Receive {
        from: Option<usize>,
        tag: Option<u64>,
        room: usize,
    },
    /// Cancels or abandons one of the node's operations.
    Cancel,
    /// From now on, receives whatever arrives.
    Drain,
    Add(usize),
    Flush(usize),
    Remove(usize),
    Close,
    /// Ends the program with its operations unfinished, and leaves the goodbyes to its worker.
    Exit,
    /// Does something with this region.
    Access(usize, Task),
    /// Suspends a transport for this long.
    Suspend(Flavour, Micros),
    Resume(Flavour),
    /// Takes a step in the maintenance of this port.
    Maintain(usize, Maintenance),
}

/// The steps of a port's maintenance.
#[derive(Debug, Clone, Copy)]
pub enum Maintenance {
    Begin,
    /// Waits for each step of the drain, which began at this time.
    Vet(Micros),
    Move(Micros),
    /// Watches the drained port. It has carried so many bytes for this set of nodes.
    Watch {
        until: Micros,
        carried: Option<(u64, u32)>,
    },
    Undrain,
}

/// Something that a program does with an exposed region.
#[derive(Debug, Clone, Copy)]
pub enum Task {
    /// Begins this many random accesses.
    Script(u32),
    /// Adds to a counter this often.
    Count(u32),
    /// Adds to it with nobody waiting, and then flushes.
    CountUnwatched,
    /// Adds to it again and again, until this time.
    Stream(Micros),
    /// Takes a lock this often.
    Lock(u32),
    Revoke,
}

/// Something that the fault injector does.
#[derive(Debug, Clone, Copy)]
pub enum Injection {
    /// A fault of this end's connection, path, port or process. With `None`, of any open end.
    Strike(Option<usize>),
    /// Stops this node's process for a while.
    Pause(usize),
    /// For a while, the hosts have more processes than cores.
    Crowd,
    PortUp(usize),
    /// This port goes for a while, and may come back with another name or address.
    Vanish(usize),
    Appear(usize),
    /// This port gets another name or address, without going down.
    Change(usize),
}

#[derive(Debug)]
pub enum Plan {
    Act(usize, Action),
    Inject(Injection),
}

#[derive(Default)]
pub struct Agenda {
    /// By time, and then in the order of planning.
    plans: BTreeMap<(Micros, u32), Plan>,
    planned: u32,
}

impl Agenda {
    pub fn act(&mut self, at: Micros, node: usize, action: Action) {
        self.add(at, Plan::Act(node, action));
    }

    pub fn inject(&mut self, at: Micros, injection: Injection) {
        self.add(at, Plan::Inject(injection));
    }

    fn add(&mut self, at: Micros, plan: Plan) {
        self.planned += 1;
        self.plans.insert((at, self.planned), plan);
    }

    pub fn first_time(&self) -> Option<Micros> {
        self.plans.keys().next().map(|(at, _)| *at)
    }

    pub fn last_time(&self) -> Option<Micros> {
        self.plans.keys().next_back().map(|(at, _)| *at)
    }

    pub fn is_empty(&self) -> bool {
        self.plans.is_empty()
    }

    pub fn take_first(&mut self) -> Option<Plan> {
        self.plans.pop_first().map(|(_, plan)| plan)
    }
}
