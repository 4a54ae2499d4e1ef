use btl_core::{Address, EndpointId, Limits, Ranking};
use fastrand::Rng;

use super::*;
use crate::simulator::clock::{Clock, SECOND};
use crate::simulator::network::Port;

/// A shared-memory module whose connection has the frames `[1]` and `[2]` waiting.
fn receiver() -> (Box<dyn Module>, Conn) {
    let mut net = Network::new(Clock::new(false), Rng::with_seed(0));
    for node in 0..2 {
        let hardware = Hardware {
            node,
            endpoint: EndpointId::new(node as u64),
            flavour: Flavour::SharedMemory,
            latency: 1,
            subnet: 0,
            capacity: 8,
            fails_activation: false,
            refuses_registrations: false,
        };
        let (ranking, limits) = (Ranking::new(1, 1, 1), Limits::new(Limits::MIN_FRAME, 100));
        let addresses = vec![Address::Opaque(Vec::new())];
        let info = ModuleInfo::new("shared".to_owned(), addresses, ranking, limits);
        net.ports.push(Port::new(hardware, info));
    }
    let sender = net.add_connection(0, 1);
    net.establish(sender);
    net.establish(far(sender));
    let conn = net.conn_of(far(sender));
    for byte in [1, 2] {
        net.ends[sender].outgoing.note_sent();
        net.transmit(sender, Packet::Frame(vec![byte], Origin::Unkept));
    }
    while net.run_until(SECOND) {
        net.take_woken();
    }
    (SimulatedModule::open(&SharedNetwork::new(net), 1), conn)
}

#[test]
fn a_frame_is_shown_until_it_is_consumed() {
    let (mut module, conn) = receiver();
    for byte in [1, 2] {
        assert_eq!(module.peek(conn), Some(&[byte][..]));
        assert_eq!(module.peek(conn), Some(&[byte][..]));
        module.consume(conn);
    }
    assert_eq!(module.peek(conn), None);
}

#[test]
#[should_panic = "Contract violated"]
fn no_call_may_come_between_peek_and_consume() {
    let (mut module, conn) = receiver();
    module.peek(conn);
    module.flush();
    module.consume(conn);
}

#[test]
#[should_panic = "Contract violated"]
fn one_peek_allows_one_consume() {
    let (mut module, conn) = receiver();
    module.peek(conn);
    module.consume(conn);
    module.consume(conn);
}
