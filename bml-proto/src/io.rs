//! What the protocols may ask of the outside. The transports answer, or a test's script does.

use std::time::Duration;

use btl_core::wireup::Link;
use btl_core::{Fault, Frame, Losses, Read, Region, RegionId, RemoteKey};

/// A registration of memory with one module.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Pin {
    pub module: u8,
    /// Rises when the module is shut, which ends all its registrations.
    pub generation: u32,
    pub region: RegionId,
}

/// What a module is told once transfers have ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Withdrawal {
    Pin(Pin),
    /// The cached registrations of this group.
    Group(u64),
    /// The peers' reads over links that have ended.
    Reads,
}

/// Calls that never block. Those that give a `bool` give false if the link is busy.
pub(crate) trait Io {
    /// The frame may wait for others, until the worker has nothing more to send.
    fn send(&mut self, link: Link, frame: Frame<'_>) -> bool;

    /// Sends frames in order until the link is busy, and says how many it took.
    fn send_all(&mut self, link: Link, frames: &[Frame<'_>]) -> usize;

    /// Frees the link's kept frames that are numbered before `next`.
    fn release(&mut self, link: Link, next: u32);

    /// Takes the link's kept frames back.
    fn salvage(&mut self, link: Link, each: &mut dyn FnMut(u32, &[u8]));

    /// Starts a read of the peer's memory.
    fn read(&mut self, link: Link, read: Read) -> bool;

    /// With `None`, the message is copied through frames.
    fn register(&mut self, module: u8, region: Region<'_>) -> Option<(Pin, RemoteKey)>;

    /// False once the module that made it has been shut.
    fn is_registered(&self, pin: Pin) -> bool;

    /// The link's round trip if it is a slow one, and otherwise zero.
    fn slowness(&self, link: Link) -> Duration;

    /// `None` if the link's module keeps no count.
    fn losses(&self, link: Link) -> Option<Losses>;

    /// Whether the far host acknowledges what the link sends. `None` if there is no telling.
    fn host_answers(&self, link: Link) -> Option<bool>;

    /// Why a module's port is down, if it is.
    fn port_fault(&self, _module: u8) -> Option<&Fault> {
        None
    }
}
