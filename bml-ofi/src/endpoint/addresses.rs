//! The peer that each address of the AV stands for.

use bml::{Peer, Source};

use crate::abi::*;
use crate::errno::{Errno, Result};

/// An endpoint's own copy, so that a send need not lock the AV.
pub struct Addresses {
    peers: Vec<Option<Peer>>,
    /// Without `FI_DIRECTED_RECV`, the address that a receive names is ignored.
    directed: bool,
}

impl Addresses {
    pub fn new(caps: u64) -> Self {
        Self {
            peers: Vec::new(),
            directed: caps & FI_DIRECTED_RECV != 0,
        }
    }

    pub fn insert(&mut self, index: usize, peer: Peer) {
        self.peers.resize(self.peers.len().max(index + 1), None);
        self.peers[index] = Some(peer);
    }

    pub fn remove(&mut self, index: usize) {
        if let Some(peer) = self.peers.get_mut(index) {
            *peer = None;
        }
    }

    #[inline]
    pub fn peer(&self, address: u64) -> Result<Peer> {
        let index = usize::try_from(address).ok();
        (index.and_then(|index| *self.peers.get(index)?)).ok_or(Errno(FI_EINVAL))
    }

    #[inline]
    pub fn source(&self, address: u64) -> Result<Source> {
        match address != FI_ADDR_UNSPEC && self.directed {
            true => self.peer(address).map(Source::Peer),
            false => Ok(Source::Any),
        }
    }
}
