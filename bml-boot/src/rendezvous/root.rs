//! `BML_ROOT`: where the rendezvous listens, and where ranks dial.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::{fmt, io};

use bml_host::Descriptor;
use socket2::{Domain, SockRef, Socket, Type};

use crate::deadline::Deadline;
use crate::{Error, ErrorKind};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Root {
    Address(SocketAddr),
    Name { host: String, port: u16 },
}

impl Root {
    pub fn parse(text: &str) -> Result<Self, Error> {
        Self::parse_form(text).ok_or_else(|| {
            let message = format!(
                "BML_ROOT is \"{text:.300}\"; it must be host:port for rank 0's host, with a port \
                 from 1 to 65535, as in node1:7400, 192.0.2.1:7400 or [2001:db8::1]:7400"
            );
            Error::new(ErrorKind::Environment, message)
        })
    }

    fn parse_form(text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        let port = port.parse().ok().filter(|port| *port != 0)?;
        if let Ok(address) = text.parse() {
            return Some(Self::Address(address));
        }
        if host.eq_ignore_ascii_case("localhost") {
            return Some(Self::Address((Ipv4Addr::LOCALHOST, port).into()));
        }
        // Only the resolver knows an IPv6 scope by its interface's name.
        let bracketed = host
            .strip_prefix('[')
            .and_then(|host| host.strip_suffix(']'));
        let (host, marks) = match bracketed {
            Some(scoped) if scoped.contains('%') => (scoped, "-._:%"),
            _ => (host, "-._"),
        };
        let plausible = |c: char| c.is_ascii_alphanumeric() || marks.contains(c);
        ((1..=255).contains(&host.len()) && host.chars().all(plausible)).then(|| Self::Name {
            host: host.to_owned(),
            port,
        })
    }

    /// A name never counts: Debian maps a host's own name to 127.0.1.1, on that host only.
    pub fn is_loopback(&self) -> bool {
        matches!(self, Self::Address(address) if address.ip().is_loopback())
    }

    pub fn resolve(&self, deadline: Deadline) -> io::Result<Vec<SocketAddr>> {
        match self.clone() {
            Self::Address(address) => Ok(vec![address]),
            Self::Name { host, port } => {
                deadline.run(move || (host, port).to_socket_addrs().map(Iterator::collect))?
            }
        }
    }

    /// Listens on the address given. Other hosts may resolve a name to any of this host's
    /// addresses, so for a name it listens on all. Also returns an address for this host to dial.
    pub fn listen(&self) -> io::Result<(Descriptor<TcpListener>, SocketAddr)> {
        match *self {
            Self::Address(address) => {
                let listener = listen_on(address)?;
                let bound = listener.local_addr()?;
                Ok((listener, bound))
            }
            Self::Name { port, .. } => {
                let listener = listen_on((Ipv6Addr::UNSPECIFIED, port).into())
                    .or_else(|_| listen_on((Ipv4Addr::UNSPECIFIED, port).into()))?;
                Ok((listener, (Ipv4Addr::LOCALHOST, port).into()))
            }
        }
    }
}

fn listen_on(address: SocketAddr) -> io::Result<Descriptor<TcpListener>> {
    let listener = Descriptor::open(|| {
        let kind = Type::STREAM.nonblocking();
        Socket::new(Domain::for_address(address), kind, None).map(TcpListener::from)
    })?;
    let socket = SockRef::from(&listener);
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    // The kernel lowers this to its own limit.
    socket.listen(i32::MAX)?;
    Ok(listener)
}

impl fmt::Display for Root {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::Name { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Name { host, port } => write!(f, "{host}:{port}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forms() {
        for (text, loopback) in [
            ("127.0.0.1:1", true),
            ("[::1]:65535", true),
            ("192.0.2.1:7", false),
            ("node-1.example:7", false),
            ("[fe80::1%eth0]:7", false),
        ] {
            let root = Root::parse(text).unwrap();
            assert_eq!(
                (root.to_string().as_str(), root.is_loopback()),
                (text, loopback)
            );
        }
        assert!(Root::parse("localhost:7").unwrap().is_loopback());
        for text in [
            "a",
            ":7",
            "a:",
            "a:0",
            "a:65536",
            "::1:7",
            "[::1]",
            "[x]:7",
            "tcp://a:7",
            "a b:7",
        ] {
            assert!(Root::parse(text).is_err(), "{text}");
        }
    }
}
