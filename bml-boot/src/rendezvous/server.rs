//! The handle to a rendezvous server's thread.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fmt, io, mem};

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bml_host::{Descriptor, Process};
use rustix::event::{EventfdFlags, eventfd};
use rustix::process::{Resource, getrlimit};

use super::hub::{Command, Hub, SPARE_HANDSHAKES};
use super::roll::Roll;
use super::{JobKey, Root, random};
use crate::deadline::Deadline;
use crate::interfaces::Interfaces;
use crate::limits::check_place;
use crate::nesting::{OUTER_VARIABLE, SERVED_VARIABLE, outer_places};
use crate::{Error, ErrorKind};

/// Descriptors left for the rest of the serving process.
const OTHER_DESCRIPTORS: u64 = 32;
/// How long an address that no interface has may take to appear, as from DHCP or a container's setup.
const ADDRESS_TIME: Duration = Duration::from_secs(10);
const ADDRESS_PAUSE: Duration = Duration::from_millis(100);

/// Serves the rendezvous for ranks that this process starts on this host.
///
/// It listens on loopback only, runs on a thread of its own, and stops when dropped.
///
/// ```no_run
/// let server = bml_boot::Server::start(2)?;
/// let mut children = Vec::new();
/// for rank in 0..2 {
///     children.push(std::process::Command::new("./app").envs(server.env(rank)).spawn()?);
/// }
/// for (rank, mut child) in (0..).zip(children) {
///     server.rank_exited(rank, &child.wait()?.to_string());
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Server {
    service: Service,
    size: u32,
    key: String,
}

impl Server {
    /// Starts serving a job of `size` ranks, on a free port and with a random key.
    ///
    /// # Errors
    ///
    /// Fails if `size` is out of range, or the descriptor limit does not allow one for each rank.
    pub fn start(size: u32) -> Result<Self, Error> {
        check_place(0, size, "the launcher")?;
        let root = Root::Address((Ipv4Addr::LOCALHOST, 0).into());
        let key = random::<32>().map_err(|error| cannot_serve(&root, &error))?;
        let key = URL_SAFE_NO_PAD.encode(key);
        let at_once = Deadline::after(Duration::ZERO);
        let service = Service::start(&root, JobKey::new(key.as_bytes()), size, true, at_once)?;
        Ok(Self { service, size, key })
    }

    /// The variables that make a child process `rank`. They include the job's secret key.
    pub fn env(&self, rank: u32) -> impl Iterator<Item = (&'static str, String)> + use<> {
        let root = self.service.address.to_string();
        [
            ("BML_RANK", rank.to_string()),
            ("BML_SIZE", self.size.to_string()),
            ("BML_ROOT", root.clone()),
            (SERVED_VARIABLE, root),
            (OUTER_VARIABLE, outer_places()),
            ("BML_JOB_KEY", self.key.clone()),
        ]
        .into_iter()
    }

    /// Reports that a rank's process has ended, with any status. An exchange that needs the rank
    /// then fails at once, quoting `how`.
    pub fn rank_exited(&self, rank: u32, how: &str) {
        self.service.send(Command::Exited(rank, how.to_owned()));
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server")
            .field("address", &self.service.address)
            .field("size", &self.size)
            .finish_non_exhaustive()
    }
}

/// A running [`Hub`].
pub(super) struct Service {
    /// Where a process on this host reaches it.
    pub address: SocketAddr,
    commands: mpsc::Sender<Command>,
    waker: Arc<Descriptor>,
    thread: Option<JoinHandle<()>>,
    owner: Process,
}

impl Service {
    pub fn start(
        root: &Root,
        key: JobKey,
        size: u32,
        reusable: bool,
        deadline: Deadline,
    ) -> Result<Self, Error> {
        let needed = u64::from(size) + SPARE_HANDSHAKES as u64 + OTHER_DESCRIPTORS;
        if let Some(limit) = getrlimit(Resource::Nofile)
            .current
            .filter(|limit| *limit < needed)
        {
            let message = format!(
                "the rendezvous for {size} ranks needs {needed} file descriptors, and the limit \
                 is {limit}; raise `ulimit -n`, or use a PMIx launcher"
            );
            return Err(Error::new(ErrorKind::Limit, message));
        }
        let (listener, address) = listen_until(root, deadline)?;
        Self::spawn(listener, address, key, Roll::new(size, reusable))
            .map_err(|error| cannot_serve(root, &error))
    }

    fn spawn(
        listener: Descriptor<TcpListener>,
        address: SocketAddr,
        key: JobKey,
        roll: Roll,
    ) -> io::Result<Self> {
        let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK;
        let waker = Arc::new(Descriptor::open(|| eventfd(0, flags))?);
        let hub = Hub::new(listener, waker.clone(), key, roll)?;
        let (commands, receiver) = mpsc::channel();
        let thread = bml_host::spawn("bml-rendezvous", move || {
            if let Err(error) = hub.run(&receiver) {
                bml_host::log!(ERROR, "the rendezvous stopped: {error}");
            }
        })?;
        Ok(Self {
            address,
            commands,
            waker,
            thread: Some(thread),
            owner: Process::current(),
        })
    }

    fn send(&self, command: Command) {
        if self.owner.is_current() && self.commands.send(command).is_ok() {
            let _ = rustix::io::write(&self.waker, &1u64.to_ne_bytes());
        }
    }

    /// Returns when the kernel has all that the ranks are owed, so that this process may exit.
    pub fn drain(&self, deadline: Deadline) {
        let (done, waiter) = mpsc::channel();
        self.send(Command::Drain(done));
        let _ = waiter.recv_timeout(deadline.remaining());
    }

    /// Returns when the ranks have been sent what they are owed, or at the deadline.
    pub fn stop(&mut self, deadline: Deadline) {
        let Some(thread) = self.thread.take() else {
            return;
        };
        if self.owner.is_current() {
            self.send(Command::Stop(deadline));
            let _ = thread.join();
        } else {
            // A forked child has the handle but not the thread.
            mem::forget(thread);
        }
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.stop(Deadline::after(Duration::ZERO));
    }
}

/// Waits for an address that is not usable yet. A new IPv6 address is tentative for a second or
/// more, and for as long as its link has no carrier.
fn listen_until(
    root: &Root,
    deadline: Deadline,
) -> Result<(Descriptor<TcpListener>, SocketAddr), Error> {
    let appears_by = deadline.at_most(ADDRESS_TIME);
    loop {
        let (error, ip) = match (root.listen(), root) {
            (Ok(listening), _) => return Ok(listening),
            (Err(error), Root::Address(address))
                if error.kind() == io::ErrorKind::AddrNotAvailable =>
            {
                (error, address.ip())
            }
            (Err(error), _) => return Err(cannot_serve(root, &error)),
        };
        let interfaces = Interfaces::list();
        let unusable = |kind, problem: &str| {
            Error::new(
                kind,
                format!("cannot serve the rendezvous at {root}: {problem}"),
            )
        };
        if let Some(fault) = interfaces.loopback_fault(ip) {
            return Err(unusable(ErrorKind::Launcher, &fault));
        }
        match interfaces.has(ip) {
            false if appears_by.has_passed() => return Err(cannot_serve(root, &error)),
            true if deadline.has_passed() => {
                let problem = "the address is still tentative after bml_boot_timeout; check that \
                               its link is up, and that no other host has it (`ip address` then \
                               shows dadfailed)";
                return Err(unusable(ErrorKind::TimedOut, problem));
            }
            _ => thread::sleep(ADDRESS_PAUSE.min(deadline.remaining())),
        }
    }
}

fn cannot_serve(root: &Root, error: &io::Error) -> Error {
    let (kind, remedy) = match error.kind() {
        io::ErrorKind::AddrInUse => (
            ErrorKind::Environment,
            "; choose a free port in BML_ROOT, and check that only one process has BML_RANK=0",
        ),
        io::ErrorKind::AddrNotAvailable => (
            ErrorKind::Environment,
            "; BML_ROOT must be an address of rank 0's host, or a name for it",
        ),
        io::ErrorKind::PermissionDenied => (
            ErrorKind::Environment,
            "; choose a port above 1023 in BML_ROOT",
        ),
        _ => (ErrorKind::Launcher, ""),
    };
    Error::new(
        kind,
        format!("cannot serve the rendezvous at {root}: {error}{remedy}"),
    )
}
