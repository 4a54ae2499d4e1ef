//! Runs every rank's machine on one thread, over a network that takes all the liberties that bml may.
//!
//! Events come in a random order. A send may wait for its receive, or end at once. A buffer that is
//! posted to receive holds rubbish until its completion, and nothing may change one that is in use.
#![allow(unsafe_code)]

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::Poll;

use bml::{Endpoint, Operation, Params, Received, Result};
use bml_coll::engine::{Algorithm, Buffers, Layout, Machine, Port, Route, Tuning};
use fastrand::Rng;

use crate::case::Case;

struct Posted {
    token: u64,
    bytes: *mut [u8],
    /// What it must still hold when it is handed back.
    held: Vec<u8>,
}

impl Posted {
    fn new(token: u64, bytes: *mut [u8]) -> Self {
        // SAFETY: the machine has lent it.
        let held = unsafe { &*bytes }.to_vec();
        Self { token, bytes, held }
    }

    fn overlaps(&self, other: *const [u8]) -> bool {
        let end = |it: *const [u8]| it.addr() + it.len();
        self.bytes.addr().max(other.addr()) < end(self.bytes).min(end(other))
    }
}

struct Message {
    tag: u64,
    bytes: Vec<u8>,
    send: Option<Posted>,
}

enum Ending {
    Send(Posted),
    Receive(Posted, Message),
}

#[derive(Default)]
struct Network {
    rng: Rng,
    /// The rank whose machine is running.
    rank: u32,
    /// By sender and receiver.
    channels: BTreeMap<(u32, u32), (VecDeque<Message>, VecDeque<Posted>)>,
    endings: Vec<(u32, Ending)>,
    /// The ranges that each rank has lent, and whether they are written.
    lent: Vec<Vec<(Posted, bool)>>,
    messages: usize,
}

impl Network {
    fn lend(&mut self, token: u64, bytes: *mut [u8], is_written: bool) -> Posted {
        let lent = &mut self.lent[self.rank as usize];
        let clashes =
            |(other, writes): &(Posted, bool)| other.overlaps(bytes) && (is_written | writes);
        assert!(!lent.iter().any(clashes), "two operations share bytes");
        let held = Vec::new();
        lent.push((Posted { token, bytes, held }, is_written));
        Posted::new(token, bytes)
    }

    fn pair(&mut self, from: u32, to: u32) {
        let (messages, receives) = self.channels.entry((from, to)).or_default();
        if !messages.is_empty() && !receives.is_empty() {
            let (mut message, receive) =
                (messages.pop_front().unwrap(), receives.pop_front().unwrap());
            (self.endings).extend(message.send.take().map(|send| (from, Ending::Send(send))));
            self.endings.push((to, Ending::Receive(receive, message)));
        }
    }
}

impl Port for Network {
    unsafe fn send(
        &mut self,
        to: u32,
        tag: u64,
        bytes: *const [u8],
        token: u64,
    ) -> Result<Option<Operation>> {
        let send = self.lend(token, bytes.cast_mut(), false);
        let (bytes, waits) = (send.held.clone(), self.rng.bool());
        if !waits {
            self.lent[self.rank as usize].pop();
        }
        let send = waits.then_some(send);
        let channel = self.channels.entry((self.rank, to)).or_default();
        channel.0.push_back(Message { tag, bytes, send });
        self.pair(self.rank, to);
        self.messages += 1;
        Ok(waits.then_some(Operation::from_bits(token)))
    }

    unsafe fn receive(&mut self, from: u32, room: *mut [u8], token: u64) -> Result<Operation> {
        // SAFETY: the machine has lent it.
        self.rng.fill(unsafe { &mut *room });
        let receive = self.lend(token, room, true);
        (self.channels.entry((from, self.rank)).or_default().1).push_back(receive);
        self.pair(from, self.rank);
        Ok(Operation::from_bits(token))
    }

    /// Rails come and go, so it is part of the timing.
    fn route(&mut self, _: [u32; 2]) -> Route {
        match self.rng.usize(..3 * self.lent.len()) {
            0 => Route::Other,
            1 => Route::Striped,
            _ => Route::Single,
        }
    }

    fn cancel(&mut self, _: Operation) {}

    fn revoke(&mut self, cause: &str) {
        panic!("nothing has failed, but the group was revoked: {cause}");
    }
}

/// Only bml can make one.
fn any_received() -> Received {
    static RECEIVED: std::sync::LazyLock<Received> = std::sync::LazyLock::new(|| {
        let params = Params::builder()
            .isolated()
            .set("btl", "sm")
            .load()
            .unwrap();
        let endpoint = Endpoint::with_params(&params).unwrap();
        let own = endpoint.add_peer(&endpoint.card()).unwrap();
        endpoint.send(own, 0, &[]).unwrap();
        endpoint.recv(own, 0, &mut []).unwrap()
    });
    *RECEIVED
}

pub struct Model {
    machines: Vec<Machine>,
    network: Network,
}

/// A rank's result, and what its `recv` then holds.
pub type Outcome = (Result<()>, Vec<u8>);

impl Model {
    pub fn new(hosts: &[u32], tuning: Tuning, timing: u64) -> Self {
        let layout = Arc::new(Layout::new(hosts));
        let machine = |rank| Machine::new(Arc::clone(&layout), rank, tuning);
        Self {
            machines: (0..hosts.len() as u32).map(machine).collect(),
            network: Network {
                rng: Rng::with_seed(timing),
                lent: hosts.iter().map(|_| Vec::new()).collect(),
                ..Network::default()
            },
        }
    }

    pub fn algorithm(&self) -> Algorithm {
        self.machines[0].algorithm().unwrap()
    }

    /// Between which ranks messages have gone, and how many there were.
    pub fn traffic(&self) -> (Vec<(u32, u32)>, usize) {
        (
            self.network.channels.keys().copied().collect(),
            self.network.messages,
        )
    }

    /// Has each rank make its call of the case that it is given.
    pub fn run<'a>(&mut self, case_of: impl Fn(u32) -> &'a Case) -> Vec<Outcome> {
        let (ranks, network) = (0..self.machines.len() as u32, &mut self.network);
        let mut recv: Vec<_> = (ranks
            .clone()
            .map(|rank| case_of(rank).recv[rank as usize].clone()))
        .collect();
        let mut results = vec![None; recv.len()];
        let mut invalid = vec![None; recv.len()];
        let mut late: Vec<_> = ranks.collect();
        while !late.is_empty() || !network.endings.is_empty() {
            let event = network.rng.usize(..late.len() + network.endings.len());
            network.rank = if let Some(index) = event.checked_sub(late.len()) {
                let (rank, ending) = network.endings.swap_remove(index);
                let (token, received) = finish(ending);
                network.lent[rank as usize].retain(|(it, _)| it.token != token);
                self.machines[rank as usize].complete(token, Ok(received));
                rank
            } else {
                let rank = late.swap_remove(event);
                let (case, at) = (case_of(rank), rank as usize);
                // SAFETY: both outlive the loop, and nothing else looks at them until it ends.
                let buffers = unsafe { Buffers::new(&case.send[at][..], &mut recv[at][..]) };
                invalid[at] =
                    (self.machines[at].begin(case.collective(rank), case.datatype, buffers)).err();
                rank
            };
            let at = network.rank as usize;
            if let Poll::Ready(result) = self.machines[at].advance(network) {
                assert!(
                    late.is_empty(),
                    "a call ended before every rank had made it"
                );
                assert!(
                    network.lent[at].is_empty(),
                    "a call ended with its buffers in use"
                );
                results[at] = Some(invalid[at].take().map_or(result, Err));
            }
        }
        let is_drained = |(messages, _): &(VecDeque<_>, _)| messages.is_empty();
        let results: Option<Vec<_>> = results.into_iter().collect();
        let results = results.expect("a rank hangs");
        assert!(
            network.channels.values().all(is_drained),
            "a message was left over"
        );
        results.into_iter().zip(recv).collect()
    }
}

fn finish(ending: Ending) -> (u64, Option<Received>) {
    let (Ending::Send(posted) | Ending::Receive(posted, _)) = &ending;
    // SAFETY: it is still lent.
    let now = unsafe { &*posted.bytes };
    assert!(now == posted.held, "a buffer changed while it was in use");
    let Ending::Receive(_, message) = &ending else {
        return (posted.token, None);
    };
    let fits = message.bytes.len().min(posted.bytes.len());
    // SAFETY: as above, and it was lent to be written.
    (unsafe { &mut *posted.bytes })[..fits].copy_from_slice(&message.bytes[..fits]);
    let mut received = any_received();
    (received.tag, received.len) = (message.tag, message.bytes.len() as u64);
    (posted.token, Some(received))
}
