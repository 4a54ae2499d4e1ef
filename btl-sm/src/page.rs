//! An endpoint's page, which all its peers map. It holds the bell and the state of registrations.

use std::os::fd::{AsFd, BorrowedFd};

use bml_host::Descriptor;
use btl_core::Fault;

use crate::bell::Bell;
use crate::message::Introduction;
use crate::regions::PAGE_LEN;
use crate::sys::Shared;

/// This endpoint's page.
pub(crate) struct OwnPage {
    bell: Bell<Shared>,
    asleep: bool,
    file: Descriptor,
}

impl OwnPage {
    pub(crate) fn new() -> Result<Self, Fault> {
        let (memory, file) = Shared::create("bml-sm-endpoint", PAGE_LEN)?;
        let bell = Bell::new(memory);
        bell.wake();
        Ok(Self {
            bell,
            asleep: false,
            file,
        })
    }

    pub(crate) fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    #[inline]
    pub(crate) fn bell(&self) -> &Bell<Shared> {
        &self.bell
    }

    /// What the peer on connection `conn` must know to use the page.
    pub(crate) fn introduction(&self, conn: u32) -> Introduction {
        let address = self.bell.page().address();
        Introduction { conn, address }
    }

    /// Asks peers to knock as well as ring. False if the bell has rung already.
    pub(crate) fn sleep(&mut self) -> bool {
        self.asleep = true;
        self.bell.sleep()
    }

    #[inline]
    pub(crate) fn is_asleep(&self) -> bool {
        self.asleep
    }

    pub(crate) fn wake(&mut self) {
        if std::mem::take(&mut self.asleep) {
            self.bell.wake();
        }
    }
}

/// The page of the endpoint at the far end of a connection.
pub(crate) struct PeerPage {
    bell: Bell<Shared>,
    introduction: Introduction,
}

impl PeerPage {
    pub(crate) fn attach(file: &Descriptor, introduction: Introduction) -> Result<Self, Fault> {
        let bell = Bell::new(Shared::map(file.as_fd(), |len| len == PAGE_LEN)?);
        Ok(Self { bell, introduction })
    }

    pub(crate) fn memory(&self) -> &Shared {
        self.bell.page()
    }

    /// Where the page lies in the peer's process.
    pub(crate) fn address(&self) -> u64 {
        self.introduction.address
    }

    /// Rings for this connection. True if the peer sleeps, and must also be woken.
    pub(crate) fn ring(&self) -> bool {
        self.bell.ring(self.introduction.conn)
    }
}
