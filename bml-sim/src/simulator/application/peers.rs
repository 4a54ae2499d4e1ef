//! How the programs come to know each other.

use bml_proto::PeerState;

use crate::simulator::tally::Count;
use crate::simulator::world::World;

/// Another node, as a program names it.
#[derive(Debug, Clone, Copy)]
pub struct Remote {
    pub node: usize,
    /// The local worker's index for it.
    pub peer: u32,
}

pub struct Peers {
    size: usize,
    /// A square table of whether one node has named another in a call.
    named: Vec<bool>,
}

impl Peers {
    pub fn new(size: usize) -> Self {
        let named = vec![false; size * size];
        Self { size, named }
    }

    /// Names `node` for a call of node `n`, which adds it first if it does not know it.
    pub fn resolve(&mut self, world: &mut World, n: usize, node: usize) -> Remote {
        self.named[n * self.size + node] = true;
        let known = world.nodes[n].peer_of(node);
        let peer = known.unwrap_or_else(|| add(world, n, node));
        Remote { node, peer }
    }

    pub fn have_met(&self, a: usize, b: usize) -> bool {
        self.named[a * self.size + b] || self.named[b * self.size + a]
    }
}

/// Gives node `n` the card of another, perhaps not for the first time.
pub fn add(world: &mut World, n: usize, other: usize) -> u32 {
    let (card, node) = (world.nodes[other].card, &mut world.nodes[n]);
    let known = node.peer_of(other);
    let state = known.map(|peer| node.worker().status(peer).expect("it is known").state);
    let peer = node.worker().add_peer(&card).expect("the endpoint is open");
    require!(
        Wiring,
        node.learn_peer(other, peer),
        "a card gave a second peer"
    );
    if matches!(state, Some(PeerState::Closed | PeerState::Failed)) {
        world.tally.note(Count::ReAdd);
    }
    peer
}
