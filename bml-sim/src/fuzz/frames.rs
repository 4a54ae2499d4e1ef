//! Two connected workers exchange messages while a script forges and alters their frames.
#![allow(unsafe_code)]

use std::sync::LazyLock;
use std::time::Duration;

use btl_core::Host;
use mca_params::Params;

use super::network::{Arrival, Network};
use bml_proto::Credit;
use bml_proto::Filter;
use bml_proto::Settings;
use bml_proto::wire::{
    Cts, Data, FIRST_SEQ, Frame, Handler, Introduction, LongHeader, LongMessage, Piece, ShortWord,
    Signal, Status, Topic,
};
use bml_proto::{Envelope, Match, Source};
use bml_proto::{Incoming, Notify, Outgoing, Parts, Worker};
use zerocopy::IntoBytes;

const MAX_STEPS: usize = 48;
const LENGTHS: [usize; 4] = [0, 9, 5000, 20_000];
static PAYLOAD: [u8; 20_000] = [7; 20_000];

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
        .collect()
}

fn worker(network: &Network, side: u8) -> Worker {
    static SETTINGS: LazyLock<Settings> = LazyLock::new(|| Settings::new(&Params::default()));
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
    buffers: Vec<Vec<u8>>,
}

/// Runs a script, and gives the lengths of the messages that were received.
pub fn run(mut script: &[u8]) -> Vec<u64> {
    let _ = Frame::parse(script);
    let mut pair = Pair::connected();
    for _ in 0..MAX_STEPS {
        let [action, len, rest @ ..] = script else {
            break;
        };
        let bytes;
        (bytes, script) = rest.split_at(rest.len().min(usize::from(*len)));
        pair.step(action & 28, usize::from(action & 3), bytes);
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
    let received = completions.into_iter().filter_map(|done| done.result.ok()?);
    received.map(|message| message.len).collect()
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
        };
        for side in 0..2 {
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
                let mut buffer = vec![0; len];
                // SAFETY: its bytes stay where they are, untouched, until the workers are gone.
                let room = unsafe { Incoming::new(buffer.as_mut_ptr(), len) };
                self.buffers.push(buffer);
                let anything = Filter::new(Source::Any, Match::any_tag());
                _ = worker.receive(anything, room, Notify::queue(0));
            }
            WAIT => self.network.lock().now += Duration::from_millis(u64::from(number).pow(2)),
            LEAVE => _ = worker.begin_goodbye(0),
            _ => self.tamper(action, port, bytes),
        }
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
        let received: Vec<_> = seeds().iter().map(|seed| run(seed)).collect();
        for (lengths, sent) in received.iter().zip(LENGTHS) {
            assert_eq!(*lengths, [0, 0, sent as u64]);
        }
        assert_eq!(received[LENGTHS.len()], [0, 0, 2], "a forged message");
    }
}
