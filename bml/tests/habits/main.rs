//! What ordinary programs do: give up on things, leave early, and log.

mod closing;
mod deadlines;
mod events;
mod giving_up;
mod losses;
mod subscribers;

use std::time::{Duration, Instant};

use bml::{Endpoint, ErrorKind, Match, Params, Peer, Source};

const TIMEOUT: Duration = Duration::from_secs(60);
const LARGE: usize = 3 << 20;
/// Such an endpoint is frozen while nobody calls it.
const NO_PROGRESS_THREAD: (&str, &str) = ("bml_progress_thread", "false");
const HASTY: (&str, &str) = ("bml_close_timeout", "200ms");

type Settings<'a> = &'a [(&'a str, &'a str)];

fn open(transport: &str, settings: Settings<'_>) -> Endpoint {
    let usual = [("btl", transport), ("btl_tcp_if_include", "lo")];
    let builder = (usual.iter().chain(settings))
        .fold(Params::builder().isolated(), |builder, (name, value)| {
            builder.set(*name, value)
        });
    Endpoint::with_params(&builder.load().unwrap()).unwrap()
}

/// Two endpoints that are connected, with nothing unconfirmed.
struct Pair {
    a: Endpoint,
    b: Endpoint,
    to_b: Peer,
    to_a: Peer,
}

impl Pair {
    fn new(transport: &str, a: Settings<'_>, b: Settings<'_>) -> Self {
        let (a, b) = (open(transport, a), open(transport, b));
        let (to_b, to_a) = (
            a.add_peer(&b.card()).unwrap(),
            b.add_peer(&a.card()).unwrap(),
        );
        let pair = Self { a, b, to_b, to_a };
        let mut sent = pair.a.isend(to_b, 99, Vec::new());
        let mut received = pair.b.irecv(to_a, 99, Vec::new());
        pair.drive_until(|| sent.test() && received.test());
        assert!(sent.wait().0.is_ok() && received.wait().0.is_ok());
        pair.drive_until(|| pair.a.status(to_b).unwrap().replay_bytes == 0);
        pair
    }

    fn drive_until(&self, mut done: impl FnMut() -> bool) {
        eventually(|| {
            self.a.progress();
            self.b.progress();
            done()
        });
    }

    /// Waits until this many messages have reached `b`, besides the first.
    fn arrived(&self, count: u64) {
        eventually(|| {
            self.b.progress();
            self.b.status(self.to_a).unwrap().messages_received > count
        });
    }

    /// The next message for `b` with any tag.
    fn next(&self) -> (u64, Vec<u8>) {
        let mut request = self.b.irecv(Source::Any, Match::any_tag(), vec![0; LARGE]);
        self.drive_until(|| request.test());
        let (message, mut bytes) = request.wait();
        let message = message.unwrap();
        bytes.truncate(message.len as usize);
        (message.tag, bytes)
    }
}

#[track_caller]
fn eventually(mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < TIMEOUT, "it never happened");
        std::thread::yield_now();
    }
}

fn on_each_transport(test: impl Fn(&str)) {
    ["sm", "tcp"].into_iter().for_each(test);
}

fn pattern(len: usize, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

fn kind<T>(result: bml::Result<T>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}
