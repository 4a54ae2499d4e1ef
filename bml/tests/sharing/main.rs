//! Several users of one job: contexts, groups and futures. Ranks are threads.

mod contexts;
mod futures;
mod groups;

use std::pin::pin;
use std::sync::{Arc, Barrier, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::Thread;
use std::time::{Duration, Instant};

use bml::{Job, Params};

const TIMEOUT: Duration = Duration::from_secs(60);
/// Above every eager limit, so its send waits for its receive.
const LARGE: usize = 3 << 20;

/// The ranks of a new job.
fn job<const N: usize>(settings: &[(&str, &str)]) -> [Job; N] {
    let (parts, meeting) = (Mutex::new(vec![Vec::new(); N]), Barrier::new(N));
    let start = |rank: usize| {
        let params = Params::builder().isolated().set("btl_tcp_if_include", "lo");
        let params = (settings.iter()).fold(params, |it, (name, value)| it.set(*name, value));
        Job::with_all_gather(rank as u32, N as u32, params, |part| {
            parts.lock().unwrap()[rank] = part.to_vec();
            meeting.wait();
            let all = parts.lock().unwrap().clone();
            meeting.wait();
            Ok::<_, String>(all)
        })
    };
    std::thread::scope(|scope| {
        let ranks: [_; N] = std::array::from_fn(|rank| scope.spawn(move || start(rank)));
        ranks.map(|rank| rank.join().unwrap().unwrap())
    })
}

fn on_each_transport<const N: usize>(test: impl Fn([Job; N])) {
    for transport in ["sm", "tcp"] {
        test(job(&[("btl", transport)]));
    }
}

fn pattern(len: usize, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

fn wait_until(mut done: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !done() {
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// A task that knows whether it has been woken.
struct Task {
    thread: Thread,
    wakes: Mutex<u64>,
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        *self.wakes.lock().unwrap() += 1;
        self.thread.unpark();
    }
}

impl Task {
    fn new() -> Arc<Self> {
        let (thread, wakes) = (std::thread::current(), Mutex::new(0));
        Arc::new(Self { thread, wakes })
    }

    fn wakes(&self) -> u64 {
        *self.wakes.lock().unwrap()
    }

    /// Polls until the future is ready, or no longer wakes itself.
    fn run<F: Future + Unpin>(self: &Arc<Self>, future: &mut F) -> Poll<F::Output> {
        let waker = Waker::from(Arc::clone(self));
        loop {
            let before = self.wakes();
            let polled = pin!(&mut *future).poll(&mut Context::from_waker(&waker));
            if polled.is_ready() || self.wakes() == before {
                return polled;
            }
        }
    }
}

/// The least that an executor can be. It polls only after a wake, so a lost one fails the test.
fn block_on<F: Future + Send + 'static>(future: F) -> F::Output {
    let (task, mut future, deadline) = (Task::new(), pin!(future), Instant::now() + TIMEOUT);
    let waker = Waker::from(Arc::clone(&task));
    loop {
        let before = task.wakes();
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return output;
        }
        while task.wakes() == before {
            assert!(Instant::now() < deadline, "the task was never woken");
            std::thread::park_timeout(Duration::from_secs(1));
        }
        assert!(Instant::now() < deadline, "the future never became ready");
    }
}
