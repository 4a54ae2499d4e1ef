//! A rank's side of the rendezvous.

use std::net::{Shutdown, SocketAddr};
use std::time::Duration;
use std::{io, thread};

use bml_host::Descriptor;
use socket2::{Domain, Socket, Type};

use super::server::Service;
use super::wire::{self, Cipher, Malformed, Opening, Reply, Request};
use super::{Invitation, Root, random, roll};
use crate::deadline::{Deadline, GRACE};
use crate::interfaces::Interfaces;
use crate::session::{Exchange, Joined};
use crate::{Error, ErrorKind, Gathered};

/// One address that drops packets must not keep a name's other addresses from being tried. It doubles
/// after each round that it cut short, so that a slow link gets through.
const CONNECT_TIME: Duration = Duration::from_secs(4);
/// A launcher's server is up before its ranks are, so refusals for this long mean that it has ended.
const REFUSAL_TIME: Duration = Duration::from_secs(20);
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

pub(crate) fn join(invitation: &Invitation, deadline: Deadline) -> Result<Joined, Error> {
    let Invitation {
        rank,
        size,
        root,
        key,
        served,
    } = invitation;
    let service =
        (*rank == 0 && !served).then(|| Service::start(root, key.clone(), *size, false, deadline));
    let mut service = service.transpose()?;
    let target = service
        .as_ref()
        .map_or(root.clone(), |own| Root::Address(own.address));
    let mut client = dial_until(invitation, &target, deadline).inspect_err(|_| {
        // The job may have failed before rank 0 got in, and other ranks are still to hear why.
        if let Some(service) = &mut service {
            service.stop(Deadline::after(GRACE));
        }
    })?;
    client.service = service;
    Ok(Joined {
        name: "rendezvous",
        rank: *rank,
        size: *size,
        local: root.is_loopback(),
        exchange: Box::new(client),
    })
}

enum Trouble {
    Io(io::Error),
    Wire(Malformed),
    Told(Error),
}

impl From<io::Error> for Trouble {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<Malformed> for Trouble {
    fn from(problem: Malformed) -> Self {
        Self::Wire(problem)
    }
}

/// Ranks start in any order, so a server that is not there yet is tried again.
fn dial_until(invitation: &Invitation, target: &Root, deadline: Deadline) -> Result<Client, Error> {
    let mut pause = FIRST_PAUSE;
    let mut cause: Option<io::Error> = None;
    let (mut connect_time, mut refusals) = (CONNECT_TIME, None);
    let interfaces = Interfaces::list();
    loop {
        let mut timed_out = false;
        let mut note = |error: io::Error| {
            timed_out |= error.kind() == io::ErrorKind::TimedOut;
            // An attempt that the deadline cut short says less than the one before it.
            if cause.is_none() || !deadline.has_passed() {
                cause = Some(error);
            }
        };
        let addresses = (target.resolve(deadline).map_err(&mut note)).unwrap_or_default();
        // Before dialling, since a dial through a broken loopback can be met with silence.
        let faults: Option<Vec<_>> = (addresses.iter())
            .map(|address| interfaces.loopback_fault(address.ip()))
            .collect();
        if let Some([fault, ..]) = faults.as_deref() {
            let message = format!(
                "cannot reach the rendezvous at {}: {fault}",
                invitation.root
            );
            return Err(Error::new(ErrorKind::Launcher, message));
        }
        for address in addresses {
            match Client::dial(invitation, address, connect_time, deadline) {
                Ok(client) => return Ok(client),
                Err(Trouble::Io(error)) => note(error),
                Err(Trouble::Wire(problem)) => {
                    return Err(wrong_server(&invitation.root, &problem));
                }
                Err(Trouble::Told(error)) => return Err(error),
            }
        }
        if timed_out {
            connect_time = connect_time.saturating_mul(2);
        }
        let refused = |cause: &io::Error| cause.kind() == io::ErrorKind::ConnectionRefused;
        refusals = (invitation.served && cause.as_ref().is_some_and(refused))
            .then(|| refusals.unwrap_or_else(|| Deadline::after(REFUSAL_TIME)));
        if refusals.is_some_and(Deadline::has_passed) {
            let problem = format!(
                "refuses connections at {}; if it has ended, unset the BML_* variables that it \
                 left, and otherwise run the rank on its host and let loopback through the firewall",
                invitation.root
            );
            return Err(blame_server(true, ErrorKind::Launcher, &problem));
        }
        thread::sleep(pause.min(deadline.remaining()));
        pause = LONGEST_PAUSE.min(pause * 2);
        if deadline.has_passed() {
            let cause = cause.map_or("no address".into(), |cause| cause.to_string());
            let problem = format!(
                "did not answer at {} within bml_boot_timeout ({cause}); check that it is \
                 running, that BML_ROOT names its host, and that no firewall blocks the port",
                invitation.root
            );
            return Err(blame_server(
                invitation.served,
                ErrorKind::TimedOut,
                &problem,
            ));
        }
    }
}

fn wrong_server(root: &Root, problem: &Malformed) -> Error {
    let message = match problem {
        Malformed::Garbage => format!(
            "what listens at {root} is not a bml rendezvous; choose a free port in BML_ROOT"
        ),
        Malformed::Version(version) => format!(
            "the rendezvous at {root} speaks version {version}, and this rank version {}; run \
             the same release of bml everywhere",
            wire::VERSION
        ),
        Malformed::Key => format!(
            "the rendezvous at {root} has a different BML_JOB_KEY; give every rank the same key, \
             and each job its own port"
        ),
    };
    Error::new(ErrorKind::Environment, message)
}

fn blame_server(served: bool, kind: ErrorKind, problem: &str) -> Error {
    if served {
        Error::new(
            kind,
            format!("the launcher that started this rank {problem}"),
        )
    } else {
        Error::new(
            kind,
            format!("rank 0, which serves the rendezvous, {problem}"),
        )
        .with_ranks([0])
    }
}

struct Client {
    stream: Descriptor<Socket>,
    input: Vec<u8>,
    requests: Cipher,
    replies: Cipher,
    size: u32,
    served: bool,
    /// Whether the server knows that the job has failed, or is past being told.
    failed: bool,
    /// The server, on rank 0.
    service: Option<Service>,
}

impl Client {
    fn dial(
        invitation: &Invitation,
        address: SocketAddr,
        connect_time: Duration,
        deadline: Deadline,
    ) -> Result<Self, Trouble> {
        let Invitation {
            rank,
            size,
            served,
            ref key,
            ..
        } = *invitation;
        let timeout = deadline.remaining().clamp(FIRST_PAUSE, connect_time);
        let stream =
            Descriptor::open(|| Socket::new(Domain::for_address(address), Type::STREAM, None))?;
        stream.connect_timeout(&address.into(), timeout)?;
        // Dialling a closed local port can connect a socket to itself, which would hold the port.
        if stream.local_addr()? == stream.peer_addr()? {
            stream.set_linger(Some(Duration::ZERO))?;
            return Err(io::Error::from(io::ErrorKind::ConnectionRefused).into());
        }
        stream.set_tcp_nodelay(true)?;

        let mut input = Vec::new();
        // The server speaks first, so nothing else would show that its kernel dropped the connection.
        let greeted_by = deadline.at_most(connect_time.saturating_mul(4));
        let theirs = loop {
            greeted_by.receive(&stream, &mut input)?;
            if let Some(opening) = Opening::parse(&input)? {
                break opening;
            }
        };
        input.drain(..wire::OPENING);
        let (hello, ciphers) = wire::seal_hello(key, &theirs, &Opening::new(random()?), rank, size);
        deadline.send_all(&stream, &hello)?;

        let wire::Ciphers {
            requests,
            answer: replies,
        } = ciphers;
        let mut client = Self {
            stream,
            input,
            requests,
            replies,
            size,
            served,
            failed: false,
            service: None,
        };
        let Reply::Welcome { key, count } = client.receive(wire::MAX_ANSWER, deadline)? else {
            return Err(Malformed::Garbage.into());
        };
        client.replies = Cipher::new(key, count);
        Ok(client)
    }

    /// A failure to send shows again in the next receive, after anything that the server said first.
    fn send(&mut self, request: &Request, deadline: Deadline) {
        let _ = deadline.send_all(&self.stream, &self.requests.seal(&request.encode()));
    }

    fn receive(&mut self, limit: usize, deadline: Deadline) -> Result<Reply, Trouble> {
        loop {
            if let Some(frame) = wire::take_frame(&mut self.input, limit)? {
                return match Reply::decode(&self.replies.open(&frame)?)? {
                    Reply::Failed(error) => Err(Trouble::Told(error)),
                    reply => Ok(reply),
                };
            }
            deadline.receive(&self.stream, &mut self.input)?;
        }
    }

    fn exchange(&mut self, contribution: &[u8], deadline: Deadline) -> Result<Gathered, Trouble> {
        self.send(&Request::Contribute(contribution.to_vec()), deadline);
        let reply = match self.receive(wire::MAX_BROADCAST, deadline) {
            Err(Trouble::Io(error)) if error.kind() == io::ErrorKind::TimedOut => {
                let grace = Deadline::after(GRACE);
                self.send(&Request::Overdue, grace);
                self.receive(wire::MAX_BROADCAST, grace)
            }
            reply => reply,
        };
        match reply? {
            Reply::Gathered(all) if all.len() == self.size as usize => Ok(all),
            _ => Err(Malformed::Garbage.into()),
        }
    }

    fn explain(&self, trouble: Trouble) -> Error {
        let (kind, problem) = match trouble {
            Trouble::Told(error) => return error,
            Trouble::Wire(_) => (ErrorKind::Launcher, "sent a message that is not valid"),
            Trouble::Io(error) if error.kind() == io::ErrorKind::TimedOut => (
                ErrorKind::TimedOut,
                "did not answer within bml_boot_timeout; look for a stopped process or a broken link",
            ),
            Trouble::Io(_) if self.served => (ErrorKind::Launcher, "has ended"),
            Trouble::Io(_) => return roll::ended(&[0]),
        };
        blame_server(self.served, kind, problem)
    }

    fn leave(self, deadline: Deadline) {
        // Closing alone would tell the server nothing, while a child that is being started holds it.
        let _ = self.stream.shutdown(Shutdown::Both);
        if let Some(mut service) = self.service {
            service.stop(deadline);
        }
    }
}

impl Exchange for Client {
    fn all_gather(&mut self, contribution: &[u8], deadline: Deadline) -> Result<Gathered, Error> {
        let result = self.exchange(contribution, deadline);
        self.failed = result.is_err();
        if let (Ok(_), Some(service)) = (&result, &self.service) {
            service.drain(deadline);
        }
        result.map_err(|trouble| self.explain(trouble))
    }

    fn finalize(self: Box<Self>, deadline: Deadline) -> Result<(), Error> {
        self.leave(deadline);
        Ok(())
    }

    fn abandon(mut self: Box<Self>, reason: &str) {
        let grace = Deadline::after(GRACE);
        if !self.failed {
            self.send(&Request::Abort(reason.to_owned()), grace);
            // Wait for the echo, so that the reason is recorded before this process's exit is.
            let _ = self.receive(wire::MAX_ANSWER, grace);
        }
        self.leave(grace);
    }
}
