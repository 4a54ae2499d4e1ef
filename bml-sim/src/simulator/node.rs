//! One simulated process: its worker, the peers that it knows, and when it runs next.

use std::ops::Range;

use bml_proto::{Card, Worker};

use super::clock::Micros;
use super::tally::{Count, Tally};

pub struct Node {
    /// What other programs add it by.
    pub card: Card,
    /// One of its ports or listeners has changed its address.
    pub has_moved: bool,
    /// One of its transports is suspended, or has lost its device.
    pub suspended: bool,
    /// Absent once the process has exited.
    worker: Option<Worker>,
    ports: Range<usize>,
    /// The worker's index for each node, where the program knows it.
    peers: Vec<Option<u32>>,
    wake_at: Option<Micros>,
    paused_until: Micros,
}

impl Node {
    pub fn new(worker: Worker, ports: Range<usize>, job_size: usize) -> Self {
        Self {
            card: worker.card(),
            has_moved: false,
            suspended: false,
            worker: Some(worker),
            ports,
            peers: vec![None; job_size],
            wake_at: Some(0),
            paused_until: 0,
        }
    }

    pub fn worker(&mut self) -> &mut Worker {
        self.worker.as_mut().expect("the node is alive")
    }

    /// Hands the other programs a card with the addresses of the moment.
    pub fn renew_card(&mut self) {
        self.worker().note_card_is_out();
        self.card = self.worker().card();
    }

    /// Its indices among the network's ports.
    pub fn ports(&self) -> Range<usize> {
        self.ports.clone()
    }

    pub fn is_alive(&self) -> bool {
        self.worker.is_some()
    }

    pub fn is_open(&self) -> bool {
        (self.worker.as_ref()).is_some_and(|worker| !worker.is_closed())
    }

    /// Ends the process, and adds its worker's counters to the tally.
    pub fn exit(&mut self, tally: &mut Tally) {
        let worker = self.worker();
        for peer in worker.live_peers() {
            let status = worker.status(peer).expect("it is live");
            tally.add(Count::Replayed, status.frames_replayed);
            tally.add(Count::Duplicate, status.duplicates_dropped);
        }
        self.worker = None;
    }

    pub fn peer_of(&self, node: usize) -> Option<u32> {
        self.peers[node]
    }

    pub fn node_of(&self, peer: u32) -> Option<usize> {
        self.peers.iter().position(|known| *known == Some(peer))
    }

    /// Records the worker's index for a node. False if the node already has another.
    #[must_use]
    pub fn learn_peer(&mut self, node: usize, peer: u32) -> bool {
        *self.peers[node].get_or_insert(peer) == peer
    }

    pub fn next_run(&self) -> Option<Micros> {
        let wake_at = self.wake_at.filter(|_| self.is_alive())?;
        Some(wake_at.max(self.paused_until))
    }

    pub fn wake_by(&mut self, time: Micros) {
        self.wake_at = Some(self.wake_at.map_or(time, |wake_at| wake_at.min(time)));
    }

    /// With no deadline, only a descriptor or a call of the program wakes it.
    pub fn sleep_until(&mut self, deadline: Option<Micros>) {
        self.wake_at = deadline;
    }

    pub fn paused_until(&self) -> Micros {
        self.paused_until
    }

    pub fn pause_until(&mut self, time: Micros) {
        self.paused_until = time;
    }
}
