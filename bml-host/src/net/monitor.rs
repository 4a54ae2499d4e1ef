//! Following interfaces and addresses as they come, change and go.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use super::netdev::Netdev;
use super::socket::Socket;
use super::table::Table;

/// More than the socket holds, so that no notice older than a new reading is applied after it.
const NOTICES_EACH_UPDATE: usize = 4096;

/// A list of all interfaces that follows the kernel's notices.
///
/// Its descriptor is readable while [`update`](Self::update) has news to apply.
#[derive(Debug)]
pub struct Monitor {
    notices: Socket,
    table: Table,
    /// Notices were lost or a reading was torn, and no whole reading has been made since.
    is_stale: bool,
}

impl Monitor {
    /// Lists the interfaces, and starts to follow them.
    ///
    /// # Errors
    /// If descriptors have run out, or the system gives no notices, as some sandboxes do not.
    pub fn open() -> io::Result<Self> {
        // Subscribing comes first, so that no change falls between the two.
        let notices = Socket::for_notices()?;
        Self::start(notices, &Socket::for_requests()?)
    }

    pub(super) fn start(notices: Socket, requests: &Socket) -> io::Result<Self> {
        let (table, is_whole) = Table::read_checked(requests)?;
        Ok(Self {
            notices,
            table,
            is_stale: !is_whole,
        })
    }

    /// Whether the list may be wrong. It then needs another update, even if no notice comes.
    pub fn is_stale(&self) -> bool {
        self.is_stale
    }

    /// Every interface as of the last update, in order of index.
    pub fn netdevs(&self) -> &[Netdev] {
        &self.table.0
    }

    /// Applies the notices that have arrived, without waiting for any.
    pub fn update(&mut self) {
        for _ in 0..NOTICES_EACH_UPDATE {
            match self.notices.receive() {
                Ok(messages) => self.table.apply(&messages),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                // The socket overflowed, or a notice was cut short.
                Err(_) => self.is_stale = true,
            }
        }
        if self.is_stale
            && let Ok(requests) = Socket::for_requests()
        {
            self.read_again(&requests);
        }
    }

    /// A torn reading is dropped, since it may lack an interface that has not changed at all.
    pub(super) fn read_again(&mut self, requests: &Socket) {
        if let Ok((table, true)) = Table::read_checked(requests) {
            self.table = table;
            self.is_stale = false;
        }
    }
}

impl AsFd for Monitor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.notices.as_fd()
    }
}
