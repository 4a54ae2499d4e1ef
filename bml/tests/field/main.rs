//! What an endpoint costs, and what it does with input that no healthy peer would give it.

mod allocation;
mod bursts;
mod busy;
mod counting;
mod fairness;
mod full_ring;
mod limits;
mod malformed;
mod parked;
mod rogue;
mod unwinding;

use std::time::{Duration, Instant};

use bml::{Endpoint, Params, Peer};

const TIMEOUT: Duration = Duration::from_secs(60);
const NO_PROGRESS_THREAD: (&str, &str) = ("bml_progress_thread", "false");

fn open(transports: &str, settings: &[(&str, &str)]) -> Endpoint {
    let usual = [("btl", transports), ("btl_tcp_if_include", "lo")];
    let builder = (usual.iter().chain(settings))
        .fold(Params::builder().isolated(), |builder, (name, value)| {
            builder.set(*name, value)
        });
    Endpoint::with_params(&builder.load().unwrap()).unwrap()
}

/// Two endpoints that one thread can drive.
struct Pair {
    a: Endpoint,
    b: Endpoint,
    to_b: Peer,
    to_a: Peer,
}

impl Pair {
    fn new(a: Endpoint, b: Endpoint) -> Self {
        let (to_b, to_a) = (
            a.add_peer(&b.card()).unwrap(),
            b.add_peer(&a.card()).unwrap(),
        );
        Self { a, b, to_b, to_a }
    }

    fn drive_until(&self, mut done: impl FnMut() -> bool) {
        let start = Instant::now();
        while !done() {
            assert!(start.elapsed() < TIMEOUT, "{:#?}", self.a.status(self.to_b));
            self.a.progress();
            self.b.progress();
        }
    }

    /// Carries a message from `a` to `b`, and checks it.
    fn carry(&self, bytes: &[u8]) {
        let mut send = self.a.isend(self.to_b, 0, bytes.to_vec());
        let mut receive = self.b.irecv(self.to_a, 0, vec![0; bytes.len()]);
        self.drive_until(|| send.test() && receive.test());
        send.wait().0.unwrap();
        let (message, buffer) = receive.wait();
        assert!(message.unwrap().len == bytes.len() as u64 && buffer == bytes);
    }

    /// Returns when every rail is connected at both ends, and nothing is unacknowledged.
    fn settle(&self) {
        self.carry(b"hello");
        let settled = |endpoint: &Endpoint, peer| {
            use bml::RailState::{Active, Standby};
            let status = endpoint.status(peer).unwrap();
            let mut states = status.rails.iter().map(|rail| rail.state);
            status.replay_bytes == 0 && states.all(|state| matches!(state, Active | Standby))
        };
        self.drive_until(|| settled(&self.a, self.to_b) && settled(&self.b, self.to_a));
    }
}

impl Drop for Pair {
    /// Without progress threads, each goodbye needs a thread at its far end.
    fn drop(&mut self) {
        std::thread::scope(|scope| {
            scope.spawn(|| self.a.close());
            self.b.close().ok();
        });
    }
}
