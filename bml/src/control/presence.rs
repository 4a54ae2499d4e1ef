//! Starts the control service with a process's first endpoint, and ends it with the last.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use bml_host::{Descriptor, Process};
use bml_proto::{WaitKind, Waiting};
use mca_params::Params;
use parking_lot::Mutex;
use rustix::net::{Shutdown, shutdown};

use super::answer::answer;
use super::drainer::Drainer;
use super::member::Member;
use super::message::{Reply, Request};
use super::order::{DrainReport, DrainStanding, DrainStep};
use super::origin::Origin;
use super::server;
use crate::runtime::CONTROL_THREAD_NAME;

mca_params::declare! {
    /// Let bml status and bml drain reach this endpoint, if the process's own user or root runs them.
    /// That takes one Unix socket and one sleeping thread in each process.
    static CONTROL: bool = "bml_control", default "true";
}

/// Only a child that was forked while another thread held the lock waits so long.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

/// Any client can send along a socket that lingers, and so hold the thread up as it drops that client.
const THREAD_TIMEOUT: Duration = Duration::from_secs(2);

/// The socket opens only while so many descriptors are free, since the job needs them more: once its
/// transports are open, and before they are.
const SPARE_DESCRIPTORS: usize = 8;
const EARLY_SPARE_DESCRIPTORS: usize = 64;

static SERVICE: Mutex<Weak<Service>> = Mutex::new(Weak::new());

/// An endpoint's place on the control socket, until this is dropped.
pub(crate) struct Presence {
    service: Arc<Service>,
    member: Arc<Member>,
}

impl Presence {
    /// `None` if it is not wanted, or cannot be had. A job runs as well without.
    pub fn new(member: &Arc<Member>) -> Option<Self> {
        member.params().get(&CONTROL).then_some(())?;
        let warn = |error: &io::Error| {
            bml_host::log!(
                WARN,
                "bml status and bml drain cannot reach this process, since its control socket did \
                 not open: {error} (bml_control=false does without it)"
            );
        };
        let service = Service::find_or_start(SPARE_DESCRIPTORS)
            .inspect_err(warn)
            .ok()?;
        let member = Arc::clone(member);
        service.shared.members.lock().push(Arc::clone(&member));
        Some(Self { service, member })
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        if self.service.is_ours() {
            (self.service.shared.members.lock()).retain(|it| !Arc::ptr_eq(it, &self.member));
        }
    }
}

/// Has the process say that it waits for its job to start, until this is dropped.
pub(crate) struct StartUp {
    service: Arc<Service>,
    since: Instant,
}

impl StartUp {
    pub fn begin(params: &Params) -> Option<Self> {
        params.get(&CONTROL).then_some(())?;
        let service = Service::find_or_start(EARLY_SPARE_DESCRIPTORS).ok()?;
        let since = Instant::now();
        service.shared.start_ups.lock().push(since);
        Some(Self { service, since })
    }
}

impl Drop for StartUp {
    fn drop(&mut self) {
        if self.service.is_ours() {
            let mut all = self.service.shared.start_ups.lock();
            let own = all.iter().position(|since| *since == self.since);
            own.map(|place| all.remove(place));
        }
    }
}

struct Service {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
    process: (Process, u32),
}

/// What the thread has too.
struct Shared {
    /// The thread takes it out and closes it, since that can block: see [`THREAD_TIMEOUT`].
    listener: Mutex<Option<Arc<Descriptor>>>,
    members: Mutex<Vec<Arc<Member>>>,
    start_ups: Mutex<Vec<Instant>>,
    origin: Origin,
    drainer: Mutex<Drainer>,
    thread_key: AtomicUsize,
}

impl Shared {
    fn answer(&self, request: &Request, attachment: Option<Descriptor>) -> Reply {
        // Its peers are not known yet, so nothing could say what a drain would cost them.
        if matches!(request, Request::Drain(order) if order.step == DrainStep::Vet)
            && !self.start_ups.lock().is_empty()
        {
            return Reply::Drain(DrainReport {
                standing: DrainStanding::Waiting("its job is still starting; try again".to_owned()),
                ..DrainReport::default()
            });
        }
        let members = self.members.lock().clone();
        let mut reply = answer((request, attachment), &members, &mut self.drainer.lock());
        if let Reply::Status(report) = &mut reply {
            let since = self.start_ups.lock().first().copied();
            let wait = since.map(|since| Waiting::new(WaitKind::StartUp, None, since.elapsed()));
            report.waits.extend(wait);
            report.origin = self.origin.clone();
        }
        reply
    }

    fn tend(&self) -> bool {
        let members = self.members.lock().clone();
        self.drainer.lock().tend(&members)
    }
}

impl Service {
    fn find_or_start(spare: usize) -> io::Result<Arc<Self>> {
        let Some(mut known) = SERVICE.try_lock_for(LOCK_TIMEOUT) else {
            return Self::start(spare);
        };
        if let Some(service) = known.upgrade().filter(|it| it.is_ours()) {
            return Ok(service);
        }
        Self::start(spare).inspect(|service| *known = Arc::downgrade(service))
    }

    fn start(spare: usize) -> io::Result<Arc<Self>> {
        if bml_host::free_descriptors(spare) < spare {
            return Err(io::Error::other(
                "too few descriptors are free; raise `ulimit -n`",
            ));
        }
        let listener = Arc::new(server::listen()?);
        let shared = Arc::new(Shared {
            listener: Mutex::new(Some(Arc::clone(&listener))),
            members: Mutex::default(),
            start_ups: Mutex::default(),
            origin: Origin::own(),
            drainer: Mutex::default(),
            thread_key: AtomicUsize::new(0),
        });
        let own = Arc::clone(&shared);
        let thread = bml_host::spawn(CONTROL_THREAD_NAME, move || {
            (own.thread_key).store(bml_host::thread_key(), Ordering::Relaxed);
            server::serve(
                &listener,
                |request, attachment| own.answer(request, attachment),
                || own.tend(),
            );
            own.listener.lock().take();
            drop(listener);
        })?;
        Ok(Arc::new(Self {
            shared,
            thread: Some(thread),
            process: (Process::current(), std::process::id()),
        }))
    }

    /// False in a forked child, which has neither the socket nor the thread.
    fn is_ours(&self) -> bool {
        self.process == (Process::current(), std::process::id())
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let thread = self.thread.take();
        if !self.is_ours() {
            return std::mem::forget(thread);
        }
        // The thread sees this as a hang-up.
        if let Some(listener) = &*self.shared.listener.lock() {
            shutdown(listener, Shutdown::Both).ok();
        }
        // It may be this one: it runs wakers, and as a process's last thread the exit handlers.
        if self.shared.thread_key.load(Ordering::Relaxed) != bml_host::thread_key() {
            thread.into_iter().for_each(join_or_leave);
        }
    }
}

fn join_or_leave(thread: JoinHandle<()>) {
    let (began, mut pause) = (Instant::now(), Duration::from_micros(20));
    while !thread.is_finished() {
        if began.elapsed() > THREAD_TIMEOUT {
            return;
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(10));
    }
    thread.join().ok();
}
