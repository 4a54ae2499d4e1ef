//! Two connected workers exchange messages and access each other's memory, while a script forges
//! and alters their frames.
#![allow(unsafe_code)]

use std::sync::LazyLock;
use std::time::Duration;

use btl_core::Host;
use mca_params::Params;

use super::memory::Guarded;
use super::network::{Arrival, Network};
use bml_proto::Filter;
use bml_proto::Settings;
use bml_proto::wire::{
    Cts, Data, FIRST_SEQ, Frame, Handler, Introduction, LongHeader, LongMessage, Piece, Reply,
    Request, ShortWord, Signal, Status, Topic, Verb,
};
use bml_proto::{Access, AtomicOp, Datatype, Exposure, Location, Refusal, Rights, Update};
use bml_proto::{Completion, Credit};
use bml_proto::{Envelope, Match, Source};
use bml_proto::{Notify, Outgoing, Parts, Worker};
use zerocopy::IntoBytes;

const MAX_STEPS: usize = 48;
const LENGTHS: [usize; 4] = [0, 9, 5000, 20_000];
static PAYLOAD: [u8; 20_000] = [7; 20_000];
/// Each worker has a region with each of these, whose key is its place here.
const RIGHTS: [Rights; 3] = [Rights::ReadWrite, Rights::Read, Rights::Write];
const ONE_SIDED: [Handler; 4] = [
    Handler::Access,
    Handler::LongAccess,
    Handler::Reply,
    Handler::Grant,
];

// A step is an action plus the port that it concerns, a length, and that many bytes.
const SWEEP: u8 = 0;
const SEND: u8 = 4;
const RECEIVE: u8 = 8;
/// The bytes arrive as a frame.
const FORGE: u8 = 12;
/// The bytes flip bits of the next frame to arrive.
const ALTER: u8 = 16;
const LOSE: u8 = 20;
const WAIT: u8 = 24;
const LEAVE: u8 = 28;
/// The bytes choose a length, an operation, a key and an offset.
const ACCESS: u8 = 32;
/// The first byte chooses a one-sided handler, and the rest arrive as its body, under the number that
/// is due. An answer names its request by how many frames have followed that.
const INTRUDE: u8 = 36;
const REVOKE: u8 = 40;
const EXIT: u8 = 44;
const ACTION: u8 = 60;

fn step(action: u8, bytes: &[u8]) -> Vec<u8> {
    [&[action, bytes.len() as u8], bytes].concat()
}

/// The second worker is sent this request, with these bytes behind it.
fn intrusion(handler: u8, verb: Verb, (key, offset, len): (u64, u64, u64), rest: &[u8]) -> Vec<u8> {
    let at = Location {
        key: key.into(),
        offset,
    };
    let request = Request {
        verb,
        at,
        len,
        start: 0,
    };
    step(
        INTRUDE + 2,
        &[&[handler], &request.to_bytes()[..], rest].concat(),
    )
}

fn add() -> Update {
    Update::new(AtomicOp::Add, Datatype::U32).expect("integers can be added")
}

/// Scripts with each kind of access, and each forged request and answer.
fn one_sided_seeds() -> Vec<Vec<u8>> {
    let hops = [SWEEP + 2, 0, SWEEP, 0].repeat(3);
    let mut seeds = Vec::new();
    for (size, operation) in (1..4).flat_map(|size| (0..5).map(move |it| (size, it))) {
        let begun = step(ACCESS, &[size, operation, 0, 0]);
        seeds.push([&begun[..], &hops].concat());
        for end in [step(REVOKE + 2, &[0]), step(EXIT, &[])] {
            seeds.push([&begun[..], &hops[..4], &end, &hops].concat());
        }
        for (handler, refusal) in [(2, None), (2, Some(Refusal::Revoked)), (3, None)] {
            let (request, revision) = (0, 0);
            let reply = Reply {
                request,
                refusal,
                revision,
            };
            let rest: &[u8] = if handler == 2 && operation == 2 {
                b"ab"
            } else {
                &[]
            };
            let answer = step(INTRUDE, &[&[handler], &reply.to_bytes()[..], rest].concat());
            seeds.push([&begun[..], &answer, &[SWEEP, 0], &hops].concat());
        }
    }
    for key in 0..3 {
        let requests = [
            intrusion(0, Verb::Put, (key, 19_998, 2), b"ab"),
            intrusion(0, Verb::Get, (key, 0, 9000), &[]),
            intrusion(0, Verb::Atomic(add(), true), (key, 3, 4), b"abcd"),
            intrusion(0, Verb::Notice, (key, 0, 2), &[1; 8]),
            intrusion(1, Verb::Put, (key, 0, 20_000), &[]),
            intrusion(1, Verb::Get, (key, 0, 20_000), &[]),
        ];
        seeds.extend(requests.map(|it| [&it[..], &hops].concat()));
    }
    seeds
}

/// Scripts with each kind of message, and each kind of frame.
pub fn seeds() -> Vec<Vec<u8>> {
    let exchange = |size: u8| {
        let hop = [ALTER + 2, 1, 0, SWEEP + 2, 0, ALTER, 1, 0, SWEEP, 0];
        [&[SEND, 1, size, RECEIVE + 2, 1, 3][..], &hop.repeat(4)].concat()
    };
    let next = FIRST_SEQ + 1;
    let numbered = |handler, body: &[&[u8]]| {
        let header = LongHeader::new(handler, 0, next, FIRST_SEQ, true);
        [&header.to_bytes()[..], &body.concat()].concat()
    };
    let status = |signal| {
        let (ack, grant) = (FIRST_SEQ, Credit::INITIAL);
        let (view, peers) = (Default::default(), 1);
        Status {
            ack,
            grant,
            signal,
            view,
            peers,
        }
        .to_bytes()
        .into()
    };
    let long = LongMessage::new(&Envelope::tagged(0), 9000, 0);
    let cts = Cts {
        ticket: 0,
        rts: next,
        len: 100,
        offset: 0,
    };
    let data = Data {
        ticket: 0,
        offset: 0,
        len: 2,
    };
    let modules = worker(&Network::default(), 0).module_list().encode();
    let introduction = |topic, modules| {
        let (subject, host) = (bml_proto::card::id_of(&[0; 16]), Host::from_bytes([0; 6]));
        let body = Introduction {
            topic,
            subject,
            host,
            modules,
        };
        numbered(Handler::Introduction, &[&body.to_bytes()])
    };
    let frames = [
        [
            &ShortWord::numbered(next).0.to_le_bytes()[..],
            &[0; 8],
            b"ab",
        ]
        .concat(),
        numbered(Handler::MessageWithData, &[&[0; 16], b"ab"]),
        numbered(Handler::First, &[long.as_bytes(), b"ab"]),
        // In a context whose key is 4, and then the news that it is revoked.
        [
            &LongHeader::new(Handler::Message, 3, next, FIRST_SEQ, true).to_bytes()[..],
            &[0; 8],
            &4_u64.to_le_bytes(),
        ]
        .concat(),
        numbered(Handler::Revoke, &[&4_u64.to_le_bytes(), b"why"]),
        numbered(Handler::Left, &[&4_u64.to_le_bytes()]),
        numbered(
            Handler::Enquiry,
            &[&4_u64.to_le_bytes(), &8_u64.to_le_bytes()],
        ),
        numbered(Handler::More, &[b"ab"]),
        numbered(Handler::Rts, &[long.as_bytes()]),
        numbered(Handler::Fin, &[&next.to_le_bytes(), &[0; 10]]),
        [
            &Piece {
                seq: next,
                len: 2,
                index: 0,
            }
            .to_bytes()[..],
            b"ab",
        ]
        .concat(),
        numbered(Handler::Withdraw, &[&next.to_le_bytes()]),
        numbered(Handler::Modules, &[&modules]),
        numbered(Handler::Closing, &[&[1, 1]]),
        numbered(Handler::Goodbye, &[]),
        introduction(Topic::Query, &[]),
        introduction(Topic::Neighbour, &modules),
        introduction(Topic::Call, &modules),
        status(Signal::Ping(1)),
        status(Signal::EchoRequest {
            number: 1,
            padding: [0, 100],
        }),
        status(Signal::Demoted {
            paths: 1,
            broken: 1,
        }),
        cts.to_bytes().into(),
        [&data.to_bytes()[..], b"ab"].concat(),
    ];
    let forge = |frame: &Vec<u8>| {
        let busy = [
            SEND + 2,
            1,
            3,
            RECEIVE + 2,
            1,
            3,
            FORGE + 2,
            frame.len() as u8,
        ];
        [&busy[..], frame, &[SWEEP + 2, 0, SWEEP, 0, WAIT, 1, 60]].concat()
    };
    (0..4)
        .map(exchange)
        .chain(frames.iter().map(forge))
        .chain(one_sided_seeds())
        .collect()
}

fn worker(network: &Network, side: u8) -> Worker {
    static SETTINGS: LazyLock<Settings> = LazyLock::new(|| Settings {
        longest_short_access: 6000,
        ..Settings::new(&Params::default())
    });
    let module = |index: u8| (format!("queue{index}"), network.module(2 * side + index));
    let parts = Parts {
        settings: SETTINGS.clone(),
        host: Host::from_bytes([0; 6]),
        secret: [side; 16],
        seed: [9; 16],
        modules: vec![module(0), module(1)],
        environment: Box::new(network.clone()),
        memory: bml_proto::MemoryLimits::shared(1 << 30),
        local_ranks: 1,
        has_progress_thread: false,
    };
    let mut worker = Worker::new(parts).expect("there are no descriptors to watch");
    worker.activate();
    worker
}

struct Pair {
    workers: [Worker; 2],
    network: Network,
    /// After the workers, which point into them, so that they are dropped later.
    buffers: Vec<Guarded>,
    regions: [[Guarded; RIGHTS.len()]; 2],
}

/// What a script has brought about.
#[derive(Debug)]
pub struct Outcome {
    /// The lengths of the messages that were received.
    pub received: Vec<u64>,
    /// How many accesses succeeded.
    pub accesses: usize,
    /// How many regions were written.
    pub written: usize,
}

/// Runs a script.
///
/// # Panics
/// If a worker writes outside its buffers and regions, or to a region that forbids it.
pub fn run(mut script: &[u8]) -> Outcome {
    let _ = Frame::parse(script);
    let mut pair = Pair::connected();
    for _ in 0..MAX_STEPS {
        let [action, len, rest @ ..] = script else {
            break;
        };
        let bytes;
        (bytes, script) = rest.split_at(rest.len().min(usize::from(*len)));
        pair.step(action & ACTION, usize::from(action & 3), bytes);
    }
    pair.settle(2);
    let mut completions = Vec::new();
    for worker in &mut pair.workers {
        worker
            .completions()
            .take_all(bml_proto::QueueId::default(), &mut completions);
        worker.status(0).expect("the other worker is a peer");
        worker.begin_close();
        worker.finish_close();
    }
    pair.buffers.iter().for_each(|it| _ = it.check());
    let is_access = |it: &&Completion| it.token == u64::from(ACCESS) && it.result.is_ok();
    let received = completions
        .iter()
        .filter_map(|it| *it.result.as_ref().ok()?);
    Outcome {
        received: received.map(|message| message.len).collect(),
        accesses: completions.iter().filter(is_access).count(),
        written: pair
            .regions
            .iter()
            .flatten()
            .filter(|it| it.check())
            .count(),
    }
}

impl Pair {
    /// Each worker is the other's peer 0, and has had one message from it.
    fn connected() -> Self {
        let network = Network::default();
        let workers = [worker(&network, 0), worker(&network, 1)];
        let mut pair = Self {
            workers,
            network,
            buffers: Vec::new(),
            regions: [(); 2].map(|()| RIGHTS.map(|_| Guarded::new(PAYLOAD.len()))),
        };
        for side in 0..2 {
            for ((key, rights), region) in (0..).zip(RIGHTS).zip(&mut pair.regions[side]) {
                let exposure = Exposure::new(region.view(), rights);
                (pair.workers[side].expose(key.into(), exposure)).expect("the key is new");
                if rights == Rights::Read {
                    region.freeze();
                }
            }
            let card = pair.workers[1 - side].card();
            pair.workers[side]
                .add_peer(&card)
                .expect("the worker is open");
        }
        for port in [0, 2] {
            pair.step(SEND, port, &[]);
            pair.step(RECEIVE, 2 - port, &[]);
            pair.settle(8);
        }
        pair
    }

    fn settle(&mut self, rounds: usize) {
        for _ in 0..rounds {
            self.network.lock().now += Duration::from_millis(1);
            self.workers
                .iter_mut()
                .for_each(|worker| _ = worker.poll_full(u32::MAX));
        }
    }

    fn step(&mut self, action: u8, port: usize, bytes: &[u8]) {
        let number = bytes.first().copied().unwrap_or(0);
        let (worker, len) = (
            &mut self.workers[port / 2],
            LENGTHS[usize::from(number % 4)],
        );
        match action {
            SWEEP => _ = worker.poll_full(u32::MAX),
            SEND => {
                // SAFETY: the bytes are static.
                let message = unsafe { Outgoing::new(PAYLOAD.as_ptr(), len) };
                _ = worker.send(0, Envelope::tagged(0), message, Notify::queue(0));
            }
            RECEIVE => {
                let mut buffer = Guarded::new(len);
                let room = buffer.incoming();
                self.buffers.push(buffer);
                let anything = Filter::new(Source::Any, Match::any_tag());
                _ = worker.receive(anything, room, Notify::queue(0));
            }
            WAIT => self.network.lock().now += Duration::from_millis(u64::from(number).pow(2)),
            LEAVE => _ = worker.begin_goodbye(0),
            ACCESS => self.access(port / 2, len, bytes),
            INTRUDE => self.intrude(port, bytes),
            REVOKE => {
                let key = usize::from(number) % RIGHTS.len();
                if let Some(revocation) = worker.begin_revoke((key as u64).into()) {
                    worker.finish_revoke(revocation);
                    self.regions[port / 2][key].freeze();
                }
            }
            EXIT => {
                worker.let_go_of_buffers();
                worker.begin_close();
                self.regions[port / 2].iter_mut().for_each(Guarded::freeze);
            }
            _ => self.tamper(action, port, bytes),
        }
    }

    fn access(&mut self, side: usize, len: usize, bytes: &[u8]) {
        let [operation, key, offset] = [1, 2, 3].map(|at| bytes.get(at).copied().unwrap_or(0));
        let is_atomic = operation % 5 >= 3;
        let len = if is_atomic { len / 8 * 4 } else { len };
        let mut buffer = Guarded::new(len);
        let access = match operation % 5 {
            // SAFETY: the bytes are static.
            0 => Access::Put(unsafe { Outgoing::new(PAYLOAD.as_ptr(), len) }),
            1 => Access::PutCopy(&PAYLOAD[..len]),
            2 => Access::Get(buffer.incoming()),
            operation => Access::Atomic {
                update: add(),
                count: len / 4,
                operands: &PAYLOAD[..len],
                expected: &[],
                fetched: (operation == 4).then(|| buffer.incoming()),
            },
        };
        self.buffers.push(buffer);
        let at = Location {
            key: u64::from(key % 4).into(),
            // Regions start three bytes before a multiple of 8.
            offset: u64::from(offset) + 3 * u64::from(is_atomic),
        };
        _ = self.workers[side].access(0, at, access, Notify::queue(ACCESS.into()));
    }

    fn intrude(&mut self, port: usize, bytes: &[u8]) {
        let Some((handler, body)) = bytes.split_first() else {
            return;
        };
        let (handler, mut body) = (ONE_SIDED[usize::from(handler % 4)], body.to_vec());
        let (mut network, side) = (self.network.lock(), port / 2);
        if let (Handler::Reply | Handler::Grant, Some(request)) = (handler, body.first_chunk_mut())
        {
            let latest = network.next_number(side) - 1;
            *request = latest
                .wrapping_sub(u64::from_le_bytes(*request))
                .to_le_bytes();
        }
        let seq = network.next_number(1 - side);
        network.note_number(1 - side, seq as u32);
        drop(network);
        let header = LongHeader::new(handler, 0, seq, FIRST_SEQ, false).to_bytes();
        self.tamper(FORGE, port, &[&header[..], &body].concat());
    }

    fn tamper(&mut self, action: u8, port: usize, bytes: &[u8]) {
        let mut network = self.network.lock();
        let conn = network.connection(port);
        let inbox = &mut network.inboxes[port];
        match (action, inbox.front_mut(), conn) {
            (FORGE, _, Some(conn)) => inbox.push_back(Arrival::Frame(conn, bytes.to_vec())),
            (ALTER, Some(Arrival::Frame(_, frame)), _) => {
                frame
                    .iter_mut()
                    .zip(bytes)
                    .for_each(|(byte, bits)| *byte ^= bits);
            }
            (LOSE, Some(Arrival::Frame(..)), _) => drop(inbox.pop_front()),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_seeds_reach_connected_workers() {
        let received: Vec<_> = seeds().iter().map(|seed| run(seed).received).collect();
        for (lengths, sent) in received.iter().zip(LENGTHS) {
            assert_eq!(*lengths, [0, 0, sent as u64]);
        }
        assert_eq!(received[LENGTHS.len()], [0, 0, 2], "a forged message");
    }

    #[test]
    fn accesses_and_forged_requests_reach_the_regions() {
        let hops = [SWEEP + 2, 0, SWEEP, 0].repeat(3);
        for (size, operation) in (1..4).flat_map(|size| (0..5).map(move |it| (size, it))) {
            let outcome = run(&[step(ACCESS, &[size, operation]), hops.clone()].concat());
            assert_eq!(
                (outcome.accesses, outcome.written),
                (1, (operation != 2).into())
            );
        }
        for (key, offset, written) in [(0, 19_998, 1), (0, 19_999, 0), (1, 0, 0), (2, 0, 1)] {
            let put = intrusion(0, Verb::Put, (key, offset, 2), b"ab");
            assert_eq!(run(&put).written, written);
        }
    }

    #[test]
    fn a_forged_reply_reaches_an_unfinished_access() {
        // The frame with the put is lost, so nothing else could end it.
        let lost = [step(ACCESS, &[1, 0]), step(LOSE + 2, &[])].concat();
        let reply = step(INTRUDE, &[&[2], &[0; Reply::LEN][..]].concat());
        assert_eq!(run(&lost).accesses, 0);
        assert_eq!(run(&[lost, reply].concat()).accesses, 1);
    }

    #[test]
    fn spliced_and_altered_seeds_do_no_harm() {
        let (seeds, mut rng) = (one_sided_seeds(), fastrand::Rng::with_seed(1));
        for _ in 0..2000 {
            let parts = [(); 3].map(|()| &seeds[rng.usize(..seeds.len())][..]);
            let mut script = parts.concat();
            for _ in 0..rng.usize(..4) {
                let at = rng.usize(..script.len());
                script[at] ^= 1 << rng.u32(..8);
            }
            run(&script);
        }
    }
}
