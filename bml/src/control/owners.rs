//! Who owns each listening Unix socket, by the kernel's `sock_diag`. That takes no connection, which a
//! stopped or false server could keep waiting.

use std::collections::HashMap;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

/// `SOCK_DIAG_BY_FAMILY`, `TCP_LISTEN`, `UDIAG_SHOW_UID` and `UNIX_DIAG_UID`.
const BY_FAMILY: u16 = 20;
const LISTEN: u32 = 10;
const SHOW_UID: u32 = 0x40;
const UID: u16 = 7;
/// The lengths of `nlmsghdr` with `unix_diag_req`, and with `unix_diag_msg`; the inode's place in that.
const REQUEST: u32 = 40;
const RECORD: usize = 32;
const INODE: usize = 20;

/// Users by inode. It is empty on a kernel that does not say.
pub(super) fn by_inode() -> HashMap<u64, u32> {
    let mut owners = HashMap::new();
    dump(&mut owners).ok();
    owners
}

fn dump(owners: &mut HashMap<u64, u32>) -> Result<(), Errno> {
    let (family, protocol) = (AddressFamily::NETLINK, Some(netlink::SOCK_DIAG));
    let socket = net::socket_with(family, SocketType::RAW, SocketFlags::CLOEXEC, protocol)?;
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16;
    let request: [&[u8]; 9] = [
        &REQUEST.to_ne_bytes(),
        &BY_FAMILY.to_ne_bytes(),
        &flags.to_ne_bytes(),
        &[0; 8],
        &[libc::AF_UNIX as u8, 0, 0, 0],
        &(1_u32 << LISTEN).to_ne_bytes(),
        &[0; 4],
        &SHOW_UID.to_ne_bytes(),
        &[0; 8],
    ];
    net::send(&socket, &request.concat(), SendFlags::empty())?;
    let mut room = vec![0; 64 << 10];
    // The kernel makes each part ready as the last is taken.
    loop {
        let (len, _) = net::recv(&socket, &mut room[..], RecvFlags::DONTWAIT)?;
        if parse(&room[..len], owners).is_none() {
            return Ok(());
        }
    }
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

/// `None` at the end of the dump, or at anything unexpected.
pub(super) fn parse(mut bytes: &[u8], owners: &mut HashMap<u64, u32>) -> Option<()> {
    loop {
        let len = u32::from_ne_bytes(field(bytes, 0)?) as usize;
        (u16::from_ne_bytes(field(bytes, 4)?) == BY_FAMILY).then_some(())?;
        let (mut attributes, inode) = (bytes.get(RECORD..len)?, field(bytes, INODE)?);
        while let Some(len) = field(attributes, 0).map(u16::from_ne_bytes) {
            if u16::from_ne_bytes(field(attributes, 2)?) == UID {
                let uid = u32::from_ne_bytes(field(attributes, 4)?);
                owners.insert(u32::from_ne_bytes(inode).into(), uid);
            }
            attributes = attributes.get(usize::from(len).max(4).next_multiple_of(4)..)?;
        }
        bytes = &bytes[len..];
        if bytes.is_empty() {
            return Some(());
        }
    }
}
