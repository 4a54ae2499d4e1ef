//! [`Endpoint`]: the engine behind a lock, with the threads that drive it.

mod claim;
pub(crate) mod deadline;
mod driver;
mod exit;
mod floor;
mod keeper;
mod lock;
mod memory;
mod messaging;
mod open;
mod poller;
mod request;
mod restart;
mod traffic;
mod waiting;

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::{Duration, Instant};

use btl_core::{Fault, FaultKind, Host, ModuleInfo};
use mca_params::Params;
use parking_lot::Mutex;

pub use claim::Claim;
use driver::Driver;
use keeper::Keeper;
pub use memory::{Memory, Registered, Registration};
use open::Opener;
pub(crate) use open::Opening;
pub use open::{Transport, transports};
use poller::{Pollers, System};
pub use request::{Buffer, BufferMut, Part, Request};
pub use waiting::{Activity, Confirmation, Wait};

use crate::{Card, Error, ErrorKind, Event, Peer, PeerStatus, Result};
use bml_proto::Settings;
use bml_proto::route::listing::Listing;
use bml_proto::route::roster::Roster;
use bml_proto::{FlushMark, Parts, Worker};

mca_params::declare! {
    /// Run a thread that connects, acknowledges and replays while the application is not calling
    /// bml. Without it, a process that computes for longer than bml_peer_timeout may be given up.
    static PROGRESS_THREAD: bool = "bml_progress_thread", default "true";
    /// How long a waiting call polls with nothing arriving before it sleeps.
    static SPIN_TIME: Duration = "bml_spin_time", default "1ms";
    /// At close, list the sends and receives that never finished.
    static SHOW_HANDLE_LEAKS: bool = "mpi_show_handle_leaks", default "false";
    /// At close, list up to this many allocations and registrations that were never freed. A
    /// negative number lists all.
    static SHOW_MEMORY_LEAKS: i64 = "mpi_show_mpi_alloc_mem_leaks", default "0";
}

/// One end of any number of channels.
///
/// An endpoint needs no launcher. Give its [`card`](Self::card) to other processes by any means,
/// and [add](Self::add_peer) theirs. Connections are made on first use. Any thread may call it.
///
/// One that is still open when the process exits is [closed](Self::close) then. In a forked child
/// it is closed already, and calls fail with [`ErrorKind::Closed`].
///
/// ```
/// let (a, b) = (bml::Endpoint::open()?, bml::Endpoint::open()?);
/// let to_b = a.add_peer(&b.card())?;
/// a.send(to_b, 7, b"hello")?;
///
/// let mut buffer = [0; 16];
/// let message = b.recv(bml::Source::Any, 7, &mut buffer)?;
/// assert_eq!(&buffer[..message.len as usize], b"hello");
/// # Ok::<(), bml::Error>(())
/// ```
pub struct Endpoint {
    driver: Arc<Driver>,
    keeper: Mutex<Option<Keeper>>,
    opener: Opener,
    card: Card,
    opened: Instant,
}

impl Endpoint {
    /// Opens an endpoint with the parameters from the environment and the usual files.
    ///
    /// # Errors
    /// If a parameter is wrong, or the system refuses a descriptor or a thread.
    pub fn open() -> Result<Self> {
        Self::with_params(&Params::load()?)
    }

    /// Opens an endpoint with these parameters.
    ///
    /// # Errors
    /// As for [`open`](Self::open).
    pub fn with_params(params: &Params) -> Result<Self> {
        let (endpoint, opening) = Self::prepare(params, open::rank_hint(), false)?;
        if open::rank_hint().is_some() {
            // The lines of all ranks reach one terminal.
            (endpoint.driver.lock()?.engine).share_log(endpoint.own_name(), open::job_hint());
        }
        opening
            .warnings
            .iter()
            .for_each(|warning| bml_host::log!(WARN, "{warning}"));
        for (name, fault) in &opening.declined {
            match fault.kind() {
                FaultKind::Absent => bml_host::log!(DEBUG, "{name} is not used: {fault}"),
                _ => bml_host::log!(WARN, "{name} is not used: {fault}"),
            }
        }
        endpoint.start()?;
        Ok(endpoint)
    }

    /// Opens the transports. Nothing is polled or logged until [`start`](Self::start).
    pub(crate) fn prepare(
        params: &Params,
        rank: Option<u32>,
        local_job: bool,
    ) -> Result<(Self, Opening)> {
        bml_host::log::set_level(crate::verbosity::level(params));
        let (secret, seed) = (open::random()?, open::random()?);
        let faults = btl_core::inject::read(params, rank);
        faults.hold_clock();
        let opener = Opener {
            params: params.clone(),
            id: bml_proto::card::id_of(&secret),
            local_job,
            faults,
        };
        let (modules, opening) = opener.open_selected()?;
        let pollers =
            Arc::new(Pollers::new().map_err(|error| system_error("epoll_create", error))?);
        let opened = Instant::now();
        let engine = Worker::new(Parts {
            settings: Settings::new(params),
            host: Host::current(),
            secret,
            seed,
            modules,
            environment: Box::new(System {
                opened,
                pollers: Arc::clone(&pollers),
            }),
            memory: u64::MAX,
            local_ranks: 1,
            has_progress_thread: params.get(&PROGRESS_THREAD),
        });
        let engine = engine.map_err(|error| system_error("epoll_ctl", error))?;
        let card = engine.card();
        let driver = Arc::new(Driver::new(engine, pollers, params.get(&SPIN_TIME)));
        Ok((
            Self {
                driver,
                keeper: Mutex::new(None),
                opener,
                card,
                opened,
            },
            opening,
        ))
    }

    /// Starts the keeper, and the clock of `bml_inject`.
    pub(crate) fn start(&self) -> Result<()> {
        self.opener.faults.restart_clock();
        exit::enrol(&self.driver);
        if self.params().get(&PROGRESS_THREAD) {
            let keeper = Keeper::start(&self.driver)
                .map_err(|error| system_error("starting the keeper thread", error))?;
            *self.keeper.lock() = Some(keeper);
        }
        Ok(())
    }

    pub(crate) fn listing(&self) -> Result<Listing> {
        Ok(self.driver.lock()?.engine.listing().clone())
    }

    /// Runs `add_procs` on every module. The listing then shows those that failed.
    pub(crate) fn activate(&self) -> Result<Listing> {
        self.driver.enter()?.engine.activate();
        self.listing()
    }

    pub(crate) fn reaches(&self, module: u8, remote: &ModuleInfo) -> bool {
        (self.driver.enter()).is_ok_and(|mut state| state.engine.reaches(module, remote))
    }

    pub(crate) fn adopt(&self, roster: Arc<Roster>) -> Result<()> {
        self.driver.enter()?.engine.adopt(roster);
        Ok(())
    }

    /// Fails in a forked child.
    pub(crate) fn check_process(&self) -> Result<()> {
        self.driver.check_process()
    }

    /// The secret of its card, which a job hands to its own ranks only.
    pub(crate) fn secret(&self) -> btl_core::wireup::Secret {
        *self.card.secret()
    }

    /// What another endpoint needs to reach this one. Whoever holds it can, so keep it to the job.
    pub fn card(&self) -> Card {
        if let Some(mut state) = self.driver.enter_if_usable() {
            state.engine.note_card_is_out();
        }
        self.card
    }

    /// The parameters that the endpoint was opened with.
    pub fn params(&self) -> &Params {
        &self.opener.params
    }

    /// When the endpoint was opened, which is what [`Event::at`] counts from.
    pub fn opened(&self) -> Instant {
        self.opened
    }

    /// Makes a card's endpoint a peer, without connecting. The card may be this endpoint's own.
    ///
    /// The same card always gives the same peer, even one that sent a message before it was
    /// added. Adding a peer that failed, left or was removed starts a new channel to it, and acknowledges
    /// a loss that has been reported: see [`flush_peer`](Self::flush_peer).
    ///
    /// # Errors
    /// If the endpoint is closed.
    pub fn add_peer(&self, card: &Card) -> Result<Peer> {
        self.driver
            .enter()?
            .engine
            .add_peer(card)
            .map(Peer::from_index)
    }

    /// Open MPI's `del_procs`: finishes what is under way, says goodbye and disconnects. It waits as
    /// [`close`](Self::close) does. Receives that name the peer fail.
    ///
    /// # Errors
    /// [`ErrorKind::Unconfirmed`] if messages may not have arrived. The peer is removed anyway, and
    /// the loss is acknowledged.
    pub fn remove_peer(&self, peer: Peer) -> Result<()> {
        let mut state = self.driver.enter()?;
        let epoch = state.engine.begin_goodbye(peer.index())?;
        self.driver.wait(&mut state, None, |engine| {
            engine.has_left(peer.index(), epoch).then_some(())
        });
        state.engine.acknowledge_loss(peer.index())
    }

    /// Waits until the peer has every message sent to it so far. A message above the eager limit
    /// gets there only when it is received.
    ///
    /// # Errors
    /// [`ErrorKind::Unconfirmed`] if the peer failed or left first. Every later flush, and the close,
    /// then fail too, until the peer is [removed](Self::remove_peer) or [added](Self::add_peer) again.
    pub fn flush_peer(&self, peer: Peer) -> Result<()> {
        self.flush_until(Some(peer), None)
    }

    /// [`flush_peer`](Self::flush_peer) for all peers.
    ///
    /// # Errors
    /// The first peer's error, after waiting for all the others.
    pub fn flush(&self) -> Result<()> {
        self.flush_until(None, None)
    }

    /// A [`flush_peer`](Self::flush_peer) that returns after `timeout` at the latest.
    ///
    /// # Errors
    /// Also [`ErrorKind::TimedOut`]. The messages are then still on their way.
    pub fn flush_peer_within(&self, peer: Peer, timeout: Duration) -> Result<()> {
        self.flush_until(Some(peer), deadline::after(timeout))
    }

    /// A [`flush`](Self::flush) that returns after `timeout` at the latest.
    ///
    /// # Errors
    /// As for [`flush_peer_within`](Self::flush_peer_within).
    pub fn flush_within(&self, timeout: Duration) -> Result<()> {
        self.flush_until(None, deadline::after(timeout))
    }

    fn flush_until(&self, peer: Option<Peer>, deadline: Option<Instant>) -> Result<()> {
        let mut state = self.driver.enter()?;
        let peers = peer.map_or_else(|| state.engine.live_peers(), |peer| vec![peer.index()]);
        let marks = peers
            .into_iter()
            .rev()
            .map(|peer| state.engine.begin_flush(peer));
        let mut marks = marks.collect::<Result<Vec<FlushMark>>>()?;
        let mut result = Ok(());
        self.driver.wait(&mut state, deadline, |engine| {
            while let Some(outcome) = marks.last_mut().and_then(|mark| engine.poll_flush(mark)) {
                marks.pop();
                result = result.clone().and(outcome);
            }
            marks.is_empty().then_some(())
        });
        let late = marks.last().map(|mark| state.engine.flush_timed_out(mark));
        request::release(state);
        result.and(late.map_or(Ok(()), Err))
    }

    /// The oldest event that has not been taken. The latest 4096 are kept.
    pub fn next_event(&self) -> Option<Event> {
        self.driver.lock().ok()?.engine.next_event()
    }

    /// The peers that have been sent to, received from or asked about.
    pub fn peers_in_use(&self) -> Vec<Peer> {
        let peers = self.driver.lock().map(|state| state.engine.live_peers());
        peers.into_iter().flatten().map(Peer::from_index).collect()
    }

    /// A peer's state, rails and counters. They can still be read after closing.
    ///
    /// # Errors
    /// If this endpoint has no such peer.
    pub fn status(&self, peer: Peer) -> Result<PeerStatus> {
        self.driver.lock()?.engine.status(peer.index())
    }

    /// Finishes what is under way, says goodbye to every peer, and releases the transports.
    /// Operations that are still unfinished fail. Dropping the endpoint does the same and logs the
    /// error. In a forked child neither does anything.
    ///
    /// Peers are told first, so none waits for this endpoint meanwhile. A live peer that is owed
    /// messages is waited for until it has taken none for `bml_peer_timeout`, unless
    /// `bml_close_timeout` is set. During a panic the wait is a second, and peers see a failure.
    ///
    /// # Errors
    /// [`ErrorKind::Unconfirmed`] if messages may not have arrived, now or earlier.
    pub fn close(&self) -> Result<()> {
        self.shut(false)
    }

    /// With `only_news`, losses that the application knows of are no error.
    fn shut(&self, only_news: bool) -> Result<()> {
        if self.driver.is_forked() {
            return Ok(());
        }
        let keeper = self.keeper.lock().take();
        keeper.into_iter().for_each(|it| it.stop(&self.driver));
        let mut state = self.driver.enter()?;
        let leaks = (!state.engine.is_closed()).then(|| self.describe_leaks(&state.engine));
        if std::thread::panicking() {
            state.engine.note_failure();
        }
        // A second closer helps the first, and so returns only once it has finished.
        let mut open = Vec::new();
        let done = |engine: &mut Worker| engine.poll_close(&mut open).then_some(());
        self.driver.wait(&mut state, None, done);
        state.engine.finish_close();
        let result = state.engine.report_losses(only_news);
        request::release(state);
        if let Some(leaks) = leaks {
            self.show_traffic();
            leaks.iter().for_each(|leak| bml_host::log!(WARN, "{leak}"));
        }
        result
    }

    fn describe_leaks(&self, engine: &Worker) -> Vec<String> {
        let mut lines = Vec::new();
        if self.params().get(&SHOW_HANDLE_LEAKS) {
            lines.extend(
                engine
                    .describe_unfinished()
                    .into_iter()
                    .map(|what| format!("unfinished at close: {what}")),
            );
        }
        let shown = usize::try_from(self.params().get(&SHOW_MEMORY_LEAKS)).unwrap_or(usize::MAX);
        let leaked = engine.lasting_memory();
        let more = leaked.len().saturating_sub(shown);
        lines.extend(leaked.take(shown).map(|memory| {
            format!(
                "not freed at close: {} bytes from {}",
                memory.span.len(),
                memory.origin
            )
        }));
        if shown > 0 && more > 0 {
            lines.push(format!("not freed at close: {more} more; set mpi_show_mpi_alloc_mem_leaks to -1 to list all"));
        }
        lines
    }
}

// A panic under the lock poisons the endpoint, so no caller sees it half changed.
impl UnwindSafe for Endpoint {}
impl RefUnwindSafe for Endpoint {}

impl Drop for Endpoint {
    fn drop(&mut self) {
        if self.driver.is_forked() || self.driver.enter_if_usable().is_none() {
            // The modules' connections are the parent's, or their state is in doubt.
            std::mem::forget(Arc::clone(&self.driver));
            std::mem::forget(self.keeper.get_mut().take());
            return;
        }
        if let Err(error) = self.shut(true) {
            bml_host::log!(WARN, "{error}");
        }
    }
}

impl std::fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Endpoint")
            .field("id", &self.opener.id)
            .finish_non_exhaustive()
    }
}

fn system_error(call: &str, error: impl Into<std::io::Error>) -> Error {
    Error::new(ErrorKind::Exhausted, Fault::call(call, error))
}
