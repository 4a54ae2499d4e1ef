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

use crate::runtime::{LONE_CHECK, Runtime, THREAD_NAME, is_alone};
use crate::{Card, Endpoint, Params};

/// The pause after a failed attempt, or an `accept` that failed for want of descriptors.
const PAUSE: Duration = Duration::from_millis(50);
/// How long the first attempt to fetch a card may take. Each that runs out doubles it.
const FIRST_ATTEMPT: Duration = Duration::from_millis(500);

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
        if (is_idle && is_alone()) || watched[0].revents().contains(PollFlags::HUP) {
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
    let deadline = Instant::now() + Settings::new(params).refusal_timeout;
    let mut allowed = FIRST_ATTEMPT;
    // A client sends nothing, so only a new connection shows that the server has given up on the last.
    let bytes = loop {
        match attempt(address, deadline.min(Instant::now() + allowed)) {
            Ok(bytes) => break bytes,
            Err(error) if Instant::now() + PAUSE >= deadline => return Err(error),
            Err(error) if error.kind() == io::ErrorKind::TimedOut => allowed *= 2,
            Err(_) => std::thread::sleep(PAUSE),
        }
    };
    Card::from_bytes(&bytes).map_err(|it| io::Error::new(io::ErrorKind::InvalidData, it))
}

fn attempt(address: SocketAddr, deadline: Instant) -> io::Result<[u8; Card::LEN]> {
    let left = || {
        let left = deadline.saturating_duration_since(Instant::now());
        (Some(left).filter(|it| !it.is_zero())).ok_or(io::ErrorKind::TimedOut)
    };
    let connect = || TcpStream::connect_timeout(&address, left()?);
    let mut server = Descriptor::adopt(bml_host::above_standard(connect)?);
    // With nobody listening on this host, TCP can join a socket to itself.
    if server.local_addr()? == address {
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    let (mut bytes, mut len) = ([0; Card::LEN], 0);
    while len < Card::LEN {
        server.set_read_timeout(Some(left()?))?;
        match server.read(&mut bytes[len..]).map_err(|it| (it.kind(), it)) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(more) => len += more,
            Err((io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted, _)) => {}
            Err((_, error)) => return Err(error),
        }
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Fetches from a server that sends each of these in turn, and stays silent for `None`.
    fn fetch_from(answers: &[Option<&[u8]>]) -> io::Result<Card> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let params = Params::builder().load().unwrap();
        std::thread::scope(|scope| {
            let client = scope.spawn(|| fetch(listener.local_addr().unwrap(), &params));
            let mut silent = Vec::new();
            for answer in answers {
                let (mut socket, _) = listener.accept().unwrap();
                match answer {
                    Some(bytes) => socket.write_all(bytes).unwrap(),
                    None => silent.push(socket),
                }
            }
            client.join().unwrap()
        })
    }

    #[test]
    fn a_fetch_outlasts_connections_that_go_silent_or_are_cut_short() {
        let card = Endpoint::open().unwrap().card();
        let bytes = card.to_bytes();
        let answers = [None, Some(&bytes[..0]), Some(&bytes[..63]), Some(&bytes)];
        assert_eq!(fetch_from(&answers).unwrap(), card);
    }

    #[test]
    fn what_is_no_card_is_refused_at_once() {
        let error = fetch_from(&[Some(&[b'?'; 100])]).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::InvalidData);
    }
}
