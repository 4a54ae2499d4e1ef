//! [`Endpoint`]: the engine behind a lock, with the threads that drive it.

mod driver;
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

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use btl_core::{Fault, FaultKind, Host, Injections, ModuleInfo};
use mca_params::Params;

use driver::Driver;
use keeper::Keeper;
pub use memory::{Memory, Registered, Registration};
use open::Opener;
pub(crate) use open::Opening;
pub use open::{Transport, transports};
use poller::{Pollers, System};
pub use request::{Buffer, BufferMut, Part, Request};
pub use waiting::{Activity, Confirmation, Wait};

use crate::engine::{Engine, FlushMark, Parts};
use crate::route::listing::Listing;
use crate::route::roster::Roster;
use crate::settings::Settings;
use crate::{Card, Error, ErrorKind, Event, Peer, PeerStatus, Result};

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
        let faults = Injections::new(params, rank);
        faults.hold_clock();
        let opener = Opener {
            params: params.clone(),
            id: crate::card::id_of(&secret),
            local_job,
            faults,
        };
        let (modules, opening) = opener.open_selected()?;
        let pollers =
            Arc::new(Pollers::new().map_err(|error| system_error("epoll_create", error))?);
        let opened = Instant::now();
        let engine = Engine::new(Parts {
            settings: Settings::new(params),
            host: Host::current(),
            secret,
            seed,
            modules,
            environment: Box::new(System {
                opened,
                pollers: Arc::clone(&pollers),
            }),
            gathers: params.get(&PROGRESS_THREAD),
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
        if self.params().get(&PROGRESS_THREAD) {
            let keeper = Keeper::start(&self.driver)
                .map_err(|error| system_error("starting the keeper thread", error))?;
            *self.keeper.lock().unwrap_or_else(PoisonError::into_inner) = Some(keeper);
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

    /// The secret of its card, which a job hands to its own ranks only.
    pub(crate) fn secret(&self) -> btl_core::wireup::Secret {
        *self.card.secret()
    }

    /// What another endpoint needs to reach this one. Whoever holds it can, so keep it to the job.
    pub fn card(&self) -> Card {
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
    /// added. Adding a peer that failed, left or was removed starts a new channel to it.
    ///
    /// # Errors
    /// If the endpoint is closed.
    pub fn add_peer(&self, card: &Card) -> Result<Peer> {
        self.driver.enter()?.engine.add_peer(card).map(Peer)
    }

    /// Open MPI's `del_procs`: finishes what is under way, says goodbye and disconnects, within
    /// `bml_close_timeout`. Receives that name the peer fail.
    ///
    /// # Errors
    /// [`ErrorKind::Unconfirmed`] if messages may not have arrived. The peer is removed anyway.
    pub fn remove_peer(&self, peer: Peer) -> Result<()> {
        let mut state = self.driver.enter()?;
        let epoch = state.engine.begin_goodbye(peer.0)?;
        self.driver.wait(&mut state, None, |engine| {
            engine.has_left(peer.0, epoch).then_some(())
        });
        state.engine.take_loss(peer.0)
    }

    /// Waits until the peer has every message sent to it so far. A message above the eager limit
    /// gets there only when it is received.
    ///
    /// # Errors
    /// [`ErrorKind::Unconfirmed`] if the peer failed or left first.
    pub fn flush_peer(&self, peer: Peer) -> Result<()> {
        self.flush_these(|_| vec![peer.0])
    }

    /// [`flush_peer`](Self::flush_peer) for all peers.
    ///
    /// # Errors
    /// The first peer's error, after waiting for all the others.
    pub fn flush(&self) -> Result<()> {
        self.flush_these(Engine::live_peers)
    }

    fn flush_these(&self, peers: impl FnOnce(&Engine) -> Vec<u32>) -> Result<()> {
        let mut state = self.driver.enter()?;
        let mut result = Ok(());
        let mut marks: Vec<FlushMark> = Vec::new();
        for peer in peers(&state.engine) {
            result = result.and(state.engine.begin_flush(peer).map(|mark| marks.push(mark)));
        }
        self.driver.wait(&mut state, None, |engine| {
            while let Some(outcome) = marks.last_mut().and_then(|mark| engine.poll_flush(mark)) {
                marks.pop();
                result = result.clone().and(outcome);
            }
            marks.is_empty().then_some(())
        });
        result
    }

    /// The oldest event that has not been taken. The latest 4096 are kept.
    pub fn next_event(&self) -> Option<Event> {
        self.driver.lock().ok()?.engine.next_event()
    }

    /// The peers that have been sent to, received from or asked about.
    pub fn peers_in_use(&self) -> Vec<Peer> {
        let peers = self.driver.lock().map(|state| state.engine.live_peers());
        peers.into_iter().flatten().map(Peer).collect()
    }

    /// A peer's state, rails and counters. They can still be read after closing.
    ///
    /// # Errors
    /// If this endpoint has no such peer.
    pub fn status(&self, peer: Peer) -> Result<PeerStatus> {
        self.driver.lock()?.engine.status(peer.0)
    }

    /// Finishes what is under way, says goodbye to every peer within `bml_close_timeout`, and
    /// releases the transports. Operations that are still unfinished fail. Dropping the endpoint
    /// does the same and logs the error. In a forked child neither does anything.
    ///
    /// # Errors
    /// [`ErrorKind::Unconfirmed`] if messages may not have arrived.
    pub fn close(&self) -> Result<()> {
        if self.driver.is_forked() {
            return Ok(());
        }
        // Held throughout, so that a second closer returns only once the first has finished.
        let mut keeper = self.keeper.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(keeper) = keeper.take() {
            keeper.stop(&self.driver);
        }
        let mut state = self.driver.enter()?;
        if state.engine.is_closed() {
            return Ok(());
        }
        let leaks = self.describe_leaks(&state.engine);
        let mut open = state.engine.begin_close();
        self.driver.wait(&mut state, None, |engine| {
            while open.pop_if(|peer| engine.has_ended(*peer)).is_some() {}
            if open.is_empty() {
                open = engine.begin_close();
            }
            open.is_empty().then_some(())
        });
        state.engine.finish_close();
        let losses: Vec<_> = state
            .engine
            .live_peers()
            .into_iter()
            .filter_map(|peer| state.engine.take_loss(peer).err())
            .collect();
        let abandoned = state.engine.take_abandoned();
        drop((state, keeper));
        drop(abandoned);
        self.show_traffic();
        leaks.iter().for_each(|leak| bml_host::log!(WARN, "{leak}"));
        match &losses[..] {
            [] => Ok(()),
            [only] => Err(only.clone()),
            [first, rest @ ..] => Err(Error::new(
                first.kind(),
                format_args!("{first}; the same for {} more peers", rest.len()),
            )),
        }
    }

    fn describe_leaks(&self, engine: &Engine) -> Vec<String> {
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

impl Drop for Endpoint {
    fn drop(&mut self) {
        let Some(mut state) = self.driver.enter_if_usable() else {
            // The modules' connections are the parent's, or their state is in doubt.
            std::mem::forget(Arc::clone(&self.driver));
            std::mem::forget(self.keeper.get_mut().map(Option::take));
            return;
        };
        state.engine.forget_explained_losses();
        drop(state);
        if let Err(error) = self.close() {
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
