use btl_core::{Address, EndpointId, Limits, Ranking};
use fastrand::Rng;

use super::*;
use crate::simulator::clock::{Clock, SECOND};
use crate::simulator::network::Port;

/// A shared-memory module whose connection has a frame of ones and a frame of twos waiting.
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
        net.transmit(
            sender,
            Packet::Frame(vec![byte; ShortHeader::LEN], Origin::Unkept),
        );
    }
    while net.run_until(SECOND) {
        net.take_woken();
    }
    (SimulatedModule::open(&SharedNetwork::new(net), 1), conn)
}

#[test]
fn a_frame_is_shown_until_it_is_taken() {
    let (mut module, conn) = receiver();
    for frame in [[1; ShortHeader::LEN], [2; ShortHeader::LEN]] {
        assert_eq!(module.peek(conn), Some(&frame[..]));
        assert_eq!(module.peek(conn), Some(&frame[..]));
        let (header, _) = ShortHeader::split(&frame).unwrap();
        assert!(module.receive_short(conn, header, &mut []).is_some());
    }
    assert_eq!(module.peek(conn), None);
}
