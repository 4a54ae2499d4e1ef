//! The peer that each address of the AV stands for.

use std::collections::BTreeSet;

use bml::{Peer, Source};

use crate::abi::*;
use crate::errno::{Errno, Result};

/// An endpoint's own copy, so that a send need not lock the AV.
pub struct Addresses {
    peers: Vec<Option<Peer>>,
    /// Without `FI_DIRECTED_RECV`, the address that a receive names is ignored.
    directed: bool,
    /// The way back, with `FI_SOURCE`. A peer may have been inserted more than once.
    by_peer: Option<BTreeSet<(Peer, usize)>>,
}

impl Addresses {
    pub fn new(caps: u64) -> Self {
        Self {
            peers: Vec::new(),
            directed: caps & FI_DIRECTED_RECV != 0,
            by_peer: (caps & FI_SOURCE != 0).then(BTreeSet::new),
        }
    }

    pub fn insert(&mut self, index: usize, peer: Peer) {
        self.peers.resize(self.peers.len().max(index + 1), None);
        self.peers[index] = Some(peer);
        if let Some(by_peer) = &mut self.by_peer {
            by_peer.insert((peer, index));
        }
    }

    pub fn remove(&mut self, index: usize) {
        let peer = self.peers.get_mut(index).and_then(Option::take);
        if let (Some(peer), Some(by_peer)) = (peer, &mut self.by_peer) {
            by_peer.remove(&(peer, index));
        }
    }

    /// The lowest address that the peer has.
    pub fn address_of(&self, peer: Peer) -> Option<u64> {
        let mut own = self.by_peer.as_ref()?.range((peer, 0)..=(peer, usize::MAX));
        own.next().map(|(_, index)| *index as u64)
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
