//! Hands an endpoint's card to programs that know only a host and a port.
//!
//! The server writes the card to each TCP connection and closes it, and reads nothing. So whoever
//! can reach the port gets the endpoint's secret, and a client trusts whoever answers there. This is
//! for embedders whose users expect that of a port, and runs only where they have named one.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use bml_host::{Descriptor, Process};
use bml_proto::Settings;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{Shutdown, shutdown};

use crate::runtime::{LONE_CHECK, Runtime, THREAD_NAME};
use crate::{Card, Endpoint, Params};

/// The pause after a refused connection, or an `accept` that failed for want of descriptors.
const PAUSE: Duration = Duration::from_millis(50);

/// Serves a card until it is dropped.
pub struct CardService {
    listener: Arc<Descriptor<TcpListener>>,
    thread: Option<JoinHandle<()>>,
    process: Process,
}

impl CardService {
    /// Listens at `address`. `[::]` stands for every address, on a host without IPv6 too.
    ///
    /// # Errors
    /// If the port is taken, or the address is not this host's.
    pub fn start(endpoint: &Endpoint, address: SocketAddr) -> io::Result<Self> {
        let bind = |address| Descriptor::open(|| TcpListener::bind(address));
        let listener = Arc::new(match bind(address) {
            Err(error)
                if address.ip() == Ipv6Addr::UNSPECIFIED
                    && error.kind() != io::ErrorKind::AddrInUse =>
            {
                bind((Ipv4Addr::UNSPECIFIED, address.port()).into())
            }
            bound => bound,
        }?);
        listener.set_nonblocking(true)?;
        let (own, runtime) = (Arc::clone(&listener), Arc::clone(endpoint.runtime()));
        let thread = bml_host::spawn(THREAD_NAME, move || serve(&own, &runtime))?;
        Ok(Self {
            listener,
            thread: Some(thread),
            process: Process::current(),
        })
    }
}

impl Drop for CardService {
    fn drop(&mut self) {
        let thread = self.thread.take();
        if !self.process.is_current() {
            return std::mem::forget(thread);
        }
        // The thread sees this as a hang-up.
        shutdown(&*self.listener, Shutdown::Both).ok();
        thread.map(JoinHandle::join);
    }
}

fn serve(listener: &TcpListener, runtime: &Runtime) {
    let timeout = Timespec::try_from(LONE_CHECK).unwrap_or_default();
    loop {
        let mut watched = [PollFd::new(listener, PollFlags::IN)];
        let is_idle = poll(&mut watched, Some(&timeout)) == Ok(0);
        // After `pthread_exit` in `main`, the process exits with its last thread.
        let is_alone = is_idle && bml_host::only_threads_named(THREAD_NAME);
        if is_alone || watched[0].revents().contains(PollFlags::HUP) {
            return;
        }
        match Descriptor::open(|| listener.accept().map(|(client, _)| client)) {
            Ok(mut client) => {
                // Asked for each time, since a card follows the host's addresses.
                let card = runtime.enter_if_usable().map(|mut worker| {
                    worker.note_card_is_out();
                    worker.card()
                });
                // A new socket has room for it, so this never waits.
                card.map(|card| client.write_all(&card.to_bytes()));
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(_) => std::thread::sleep(PAUSE),
        }
    }
}

/// The card that is served at `address`. The server has `bml_refusal_timeout` to come up and answer.
///
/// # Errors
/// If it does not, or what it sends is no card.
pub fn fetch(address: SocketAddr, params: &Params) -> io::Result<Card> {
    let (start, patience) = (Instant::now(), Settings::new(params).refusal_timeout);
    let left = || patience.saturating_sub(start.elapsed()).max(PAUSE);
    let mut server = loop {
        let connect = || TcpStream::connect_timeout(&address, left());
        match bml_host::above_standard(connect).map(Descriptor::adopt) {
            // With nobody listening on this host, TCP can join a socket to itself.
            Ok(it) if it.local_addr().ok() == Some(address) && start.elapsed() < patience => {}
            Ok(server) => break server,
            Err(error) if start.elapsed() >= patience => return Err(error),
            Err(_) => std::thread::sleep(PAUSE),
        }
    };
    let (mut bytes, mut len) = ([0; Card::LEN], 0);
    while len < Card::LEN {
        server.set_read_timeout(Some(left()))?;
        match server.read(&mut bytes[len..]) {
            Ok(0) => break,
            Ok(more) => len += more,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                return Err(io::ErrorKind::TimedOut.into());
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {
                if start.elapsed() >= patience {
                    return Err(io::ErrorKind::TimedOut.into());
                }
            }
            Err(error) => return Err(error),
        }
    }
    Card::from_bytes(&bytes[..len]).map_err(|it| io::Error::new(io::ErrorKind::InvalidData, it))
}
