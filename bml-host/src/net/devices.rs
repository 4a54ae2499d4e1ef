//! The kernel's notices of devices that come and go, which are what udev reads.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::io::Errno;
use rustix::net::netlink::{KOBJECT_UEVENT, SocketAddrNetlink};
use rustix::net::{self, AddressFamily, RecvFlags, SocketFlags, SocketType};

use crate::Descriptor;

/// The kernel's own notices. udev repeats them to another group.
const KERNEL_GROUP: u32 = 1;
/// The kernel allows 2 KiB of fields, and a path before them.
const MAX_NOTICE: usize = 8 << 10;
const NOTICES_EACH_CALL: usize = 4096;

/// A subscription. Its descriptor is readable while notices wait.
#[derive(Debug)]
pub struct DeviceNotices(Descriptor);

impl DeviceNotices {
    /// Subscribes, which needs no privilege.
    ///
    /// # Errors
    /// If descriptors have run out, or the system gives no notices.
    pub fn open() -> io::Result<Self> {
        let (family, flags) = (
            AddressFamily::NETLINK,
            SocketFlags::NONBLOCK | SocketFlags::CLOEXEC,
        );
        let open = || net::socket_with(family, SocketType::RAW, flags, Some(KOBJECT_UEVENT));
        let socket = Descriptor::open(open)?;
        net::bind(&socket, &SocketAddrNetlink::new(0, KERNEL_GROUP))?;
        Ok(Self(socket))
    }

    /// Reads the notices that have arrived. True if one may have been about a device whose class
    /// begins with one of these names.
    pub fn take(&mut self, classes: &[&str]) -> bool {
        let (mut notice, mut found) = ([0; MAX_NOTICE], false);
        for _ in 0..NOTICES_EACH_CALL {
            match net::recv(&self.0, &mut notice[..], RecvFlags::empty()) {
                Ok((len, _)) => found |= classes.iter().any(|it| is_about(&notice[..len], it)),
                Err(Errno::NOBUFS) => found = true,
                Err(Errno::INTR) => {}
                Err(_) => break,
            }
        }
        found
    }
}

impl AsFd for DeviceNotices {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn is_about(notice: &[u8], class: &str) -> bool {
    let mut classes =
        (notice.split(|byte| *byte == 0)).filter_map(|it| it.strip_prefix(b"SUBSYSTEM="));
    classes.any(|it| it.starts_with(class.as_bytes()))
}

#[test]
fn only_the_class_decides_what_a_notice_is_about() {
    let notice = |path, class| format!("add@/devices/{path}\0ACTION=add\0SUBSYSTEM={class}\0");
    assert!(is_about(
        notice("uverbs0", "infiniband_verbs").as_bytes(),
        "infiniband"
    ));
    assert!(!is_about(
        notice("infiniband/ib0", "net").as_bytes(),
        "infiniband"
    ));
}
