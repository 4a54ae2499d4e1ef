//! What a control socket is called, and finding those of this network namespace.

use std::io;

use rustix::net::SocketAddrUnix;

use super::owners;

const PREFIX: &str = "bml-control-";
const TABLE: &str = "/proc/net/unix";
/// The table's flags for a socket that listens.
const LISTENING: &str = "00010000";

/// A control socket. Anybody may bind such a name, so it says nothing of who serves it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Socket {
    /// Random, so that nobody can take the name first, and no PID namespace repeats it.
    pub(super) number: u64,
    pub(super) inode: u64,
    /// The user who made it, if the kernel says.
    pub(super) owner: Option<u32>,
}

pub(super) fn address(number: u64) -> io::Result<SocketAddrUnix> {
    let name = format!("{PREFIX}{number:016x}");
    Ok(SocketAddrUnix::new_abstract_name(name.as_bytes())?)
}

/// The control sockets in this network namespace.
///
/// # Errors
/// If `/proc` does not list them.
pub fn sockets() -> io::Result<Vec<Socket>> {
    let read = || {
        let explain = |error: io::Error| io::Error::new(error.kind(), format!("{TABLE}: {error}"));
        std::fs::read(TABLE).map_err(explain)
    };
    // The kernel gives it a page at a time, and can skip a line when other sockets close meanwhile.
    let (mut sockets, owners) = (parse(&[read()?, read()?].concat()), owners::by_inode());
    (sockets.iter_mut()).for_each(|it| it.owner = owners.get(&it.inode).copied());
    Ok(sockets)
}

pub(super) fn parse(table: &[u8]) -> Vec<Socket> {
    let socket = |line: &[u8]| {
        let fields = Vec::from_iter(str::from_utf8(line).ok()?.split_ascii_whitespace());
        let [_, _, _, LISTENING, _, _, inode, path] = fields[..] else {
            return None;
        };
        let digits = path.strip_prefix('@')?.strip_prefix(PREFIX)?;
        let number = u64::from_str_radix(digits, 16).ok()?;
        let inode = inode.parse().ok()?;
        (digits == format!("{number:016x}")).then_some(Socket {
            number,
            inode,
            owner: None,
        })
    };
    let mut sockets = Vec::from_iter(table.split(|byte| *byte == b'\n').filter_map(socket));
    sockets.sort_unstable();
    sockets.dedup_by_key(|it| it.number);
    sockets
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_listeners_with_a_whole_name_are_found() {
        let table = b"Num       RefCount Protocol Flags    Type St Inode Path\n\
            0: 00000002 00000000 00010000 0001 01 71 @bml-control-00000000000000ff\n\
            0: 00000003 00000000 00000000 0001 03 72 @bml-control-00000000000000fe\n\
            0: 00000002 00000000 00010000 0001 01 73 @bml-control-fd\n\
            0: 00000002 00000000 00010000 0001 01 74 @\xff\xfe\n\
            0: 00000002 00000000 00010000 0001 01 75 /bml-control-00000000000000fc\n\
            0: 00000002 00000000 00010000 0001 01 71 @bml-control-00000000000000ff\n";
        let (number, inode) = (255, 71);
        assert_eq!(
            parse(table),
            [Socket {
                number,
                inode,
                owner: None
            }]
        );
    }
}
