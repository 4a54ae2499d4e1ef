//! Runs the shipped lock, wait loop and progress thread under loom, which tries their interleavings.
//!
//! A lost wake-up shows as a deadlock, since no sleep here has a long timeout to save it. A broken
//! lock shows as a data race.

mod platform;
mod worker;

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use loom::thread::{self, JoinHandle};

use self::platform::{LOST_UNPARK, Model, NO_BARRIER, SILENT_BELL, SOUND, Wire};
use self::worker::Inbox;
use super::lock::Lock;
use super::platform::{Events, Platform};
use super::progress;
use super::shared::{SharedWorker, UNSETTLED};
use super::wait::wait;
use super::waiters::{Instruction, Interest, Waiters};

type Runtime<const BUG: u8> = Arc<SharedWorker<Model<BUG>, Inbox>>;

fn check(preemptions: usize, scenario: fn()) {
    let mut builder = loom::model::Builder::new();
    // `LOOM_MAX_PREEMPTIONS` asks for a longer search.
    builder.preemption_bound.get_or_insert(preemptions);
    builder.max_branches = 5000;
    builder.check(move || {
        platform::restart_clock();
        scenario();
    });
}

fn join(threads: impl IntoIterator<Item = JoinHandle<()>>) {
    threads.into_iter().for_each(|it| it.join().unwrap());
}

/// Each of the `others` adds 1 in its own way, while the favoured thread adds 2.
fn count<const BUG: u8>(others: &[fn(&Lock<Model<BUG>, usize>)]) {
    let lock = Arc::new(Lock::<Model<BUG>, usize>::new(0));
    lock.lock().favour(Model::<BUG>::RUN);
    assert!(lock.lock_if_favoured().is_some());
    let spawn = |&add: &fn(&Lock<_, _>)| {
        let lock = Arc::clone(&lock);
        thread::spawn(move || add(&lock))
    };
    let threads: Vec<_> = others.iter().map(spawn).collect();
    let take = || lock.lock_if_favoured().unwrap_or_else(|| lock.lock());
    *take() += 1;
    let mut held = take();
    *held += 1;
    held.hand_over();
    join(threads);
    assert_eq!(*take(), 2 + others.len());
}

fn add_and_take_the_bias<const BUG: u8>(lock: &Lock<Model<BUG>, usize>) {
    let mut held = lock.lock();
    held.favour(Model::<BUG>::RUN);
    *held += 1;
}

fn add_after_trying(lock: &Lock<Model<SOUND>, usize>) {
    *lock.try_lock().unwrap_or_else(|| lock.lock()) += 1;
}

fn add_in_a_hurry(lock: &Lock<Model<SOUND>, usize>) {
    *lock.lock_within(Duration::from_secs(1)).unwrap() += 1;
}

#[test]
fn one_thread_is_inside_while_the_bias_moves() {
    check(3, || count::<SOUND>(&[add_and_take_the_bias]));
    check(3, || count(&[add_after_trying]));
    check(1, || count(&[add_and_take_the_bias, add_in_a_hurry]));
    check(1, || count(&[add_and_take_the_bias, add_after_trying]));
}

/// A runtime whose lock is biased to the calling thread.
fn open<const BUG: u8>(spin_time: Duration) -> (Runtime<BUG>, Wire) {
    let wire = Wire::new(BUG);
    let shared = SharedWorker::new(Inbox::new(wire.clone()), wire.clone(), spin_time);
    (0..Model::<BUG>::RUN).for_each(|_| drop(shared.enter()));
    (Arc::new(shared), wire)
}

fn receive<const BUG: u8>(shared: &Runtime<BUG>, tag: u8, interest: Interest<u8>) {
    let mut guard = shared.enter().unwrap();
    let arrived = |inbox: &mut Inbox| inbox.has(tag).then_some(());
    wait(&mut guard, interest, None, arrived).unwrap();
}

fn receiver<const BUG: u8>(shared: &Runtime<BUG>, tag: u8) -> JoinHandle<()> {
    let shared = Arc::clone(shared);
    thread::spawn(move || receive(&shared, tag, Interest::Operation(tag)))
}

/// The second message comes only when the first receiver has gone, whichever part each had.
fn two_receivers<const BUG: u8>(spin_time: Duration) {
    let (shared, wire) = open::<BUG>(spin_time);
    for (tag, thread) in [0, 1].map(|tag| (tag, receiver(&shared, tag))) {
        wire.deliver(tag);
        join([thread]);
    }
}

#[test]
fn a_receiver_that_leaves_has_an_heir() {
    check(2, || two_receivers::<SOUND>(Duration::ZERO));
    check(2, || two_receivers::<SOUND>(Duration::from_millis(1)));
}

fn poll_and_leave<const BUG: u8>() {
    let (shared, wire) = open::<BUG>(Duration::ZERO);
    let blocked = receiver(&shared, 0);
    for _ in 0..2 {
        shared.with(|guard| guard.step()).unwrap();
    }
    wire.deliver(0);
    join([blocked]);
}

#[test]
fn a_thread_that_polls_and_leaves_does_not_strand_a_sleeper() {
    check(2, poll_and_leave::<SOUND>);
}

#[test]
fn a_direct_call_does_not_strand_a_sleeper() {
    check(2, || {
        let (shared, wire) = open::<SOUND>(Duration::ZERO);
        let blocked = receiver(&shared, 0);
        for _ in 0..2 {
            let direct = shared.at_once(UNSETTLED, |inbox| Some(inbox.has(1)));
            direct.unwrap_or_else(|| shared.with(|inbox| inbox.has(1)).unwrap());
        }
        wire.deliver(0);
        join([blocked]);
    });
}

fn complete_from_another_thread<const BUG: u8>() {
    let (shared, _wire) = open::<BUG>(Duration::ZERO);
    let own = Arc::clone(&shared);
    let for_news = thread::spawn(move || receive(&own, 1, Interest::News));
    for (tag, thread) in [(0, receiver(&shared, 0)), (1, for_news)] {
        shared.with(|guard| guard.complete(tag)).unwrap();
        join([thread]);
    }
}

#[test]
fn a_call_that_ends_a_wait_wakes_its_thread() {
    check(1, complete_from_another_thread::<SOUND>);
}

#[test]
fn only_the_follower_whose_operation_ended_is_woken() {
    check(0, || {
        let mut inbox = Inbox::new(Wire::new(SOUND));
        let mut waiters = Waiters::<Model<SOUND>, _>::new();
        let signals =
            [0, 1].map(|tag| waiters.begin_follow(Interest::Operation(tag), &mut inbox, true));
        let mut orders = |inbox: &mut Inbox| {
            let wakeups = waiters.take_wakeups(inbox, 0, true);
            wakeups.deliver(|| panic!("nobody sleeps on the descriptors"));
            signals.each_ref().map(|signal| signal.order())
        };
        assert_eq!(
            orders(&mut inbox),
            [Instruction::Park, Instruction::StandBy]
        );
        assert_eq!(
            orders(&mut inbox),
            [Instruction::Park, Instruction::StandBy]
        );
        inbox.complete(0);
        assert_eq!(
            orders(&mut inbox),
            [Instruction::Return, Instruction::StandBy]
        );
    });
}

fn with_progress_thread(scenario: fn(&Runtime<SOUND>, &Wire)) {
    let (shared, wire) = open::<SOUND>(Duration::ZERO);
    shared.enter().unwrap().set_progress_thread(true);
    let stop = Arc::new(AtomicBool::new(false));
    let (own, stopped) = (Arc::clone(&shared), Arc::clone(&stop));
    let thread = thread::spawn(move || progress::run(&own, || stopped.load(SeqCst), || false));
    scenario(&shared, &wire);
    stop.store(true, SeqCst);
    wire.set_alarm(Duration::ZERO);
    join([thread]);
}

#[test]
fn the_progress_thread_takes_over_when_a_caller_has_gone() {
    check(1, || {
        with_progress_thread(|shared, wire| {
            let peer = wire.clone();
            let peer = thread::spawn(move || peer.deliver(0));
            receive(shared, 0, Interest::Operation(0));
            wire.deliver(1);
            wire.wait_until_taken();
            join([peer]);
        });
    });
}

#[test]
fn a_batch_leaves_without_its_sender() {
    check(2, || {
        with_progress_thread(|shared, wire| {
            for sent in [2, 4] {
                (0..2).for_each(|_| shared.with(|guard| guard.add_to_batch()).unwrap());
                wire.wait_until_sent(sent);
            }
        });
    });
}

/// Loom may abort when it finds a fault, so each planted bug runs in a process of its own.
fn expect_caught(test: &str, verdict: &str, scenario: fn()) {
    const INSIDE: &str = "BML_TEST_PLANTED_BUG";
    if std::env::var_os(INSIDE).is_some() {
        let none = rustix::process::Rlimit {
            current: Some(0),
            maximum: Some(0),
        };
        rustix::process::setrlimit(rustix::process::Resource::Core, none).unwrap();
        return check(2, scenario);
    }
    let mut run = Command::new(std::env::current_exe().unwrap());
    run.args([test, "--nocapture"]).env(INSIDE, "1");
    let output = run.env("RUST_BACKTRACE", "0").output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(
        !output.status.success() && errors.contains(verdict),
        "{errors}"
    );
}

#[test]
fn a_revocation_without_its_barrier_is_caught() {
    expect_caught("without_its_barrier", "Causality violation", || {
        count::<NO_BARRIER>(&[add_and_take_the_bias]);
    });
}

#[test]
fn a_bell_that_does_not_ring_is_caught() {
    expect_caught("does_not_ring", "deadlock", poll_and_leave::<SILENT_BELL>);
}

#[test]
fn an_unpark_that_comes_early_and_is_lost_is_caught() {
    expect_caught("is_lost", "deadlock", || {
        two_receivers::<LOST_UNPARK>(Duration::ZERO)
    });
}
