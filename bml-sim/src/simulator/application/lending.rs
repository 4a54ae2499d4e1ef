//! What a program does with any buffer as it lends it to its worker, and as it gets it back.

use bml_proto::Lasting;
use btl_core::Span;

use crate::simulator::memory::Buffer;
use crate::simulator::random::one_in;
use crate::simulator::world::World;

/// Some buffers are registered beforehand.
pub fn lend(world: &mut World, n: usize, span: Span) {
    if !span.is_empty() && world.nodes[n].is_open() && one_in(&mut world.rng, 3) {
        let memory = Lasting {
            span,
            file: None,
            origin: String::new(),
        };
        let worker = world.nodes[n].worker();
        worker.add_memory(memory).expect("buffers do not overlap");
    }
}

pub fn hand_back(world: &mut World, n: usize, buffer: &mut Buffer) {
    let (node, span) = (&mut world.nodes[n], buffer.span());
    world.network.lock().check_handed_back(node.ports(), span);
    buffer.poison();
    // Half stay registered, so that nothing but the protocol protects them.
    if world.rng.bool() {
        node.worker().remove_memory(span.start().addr());
    }
}
