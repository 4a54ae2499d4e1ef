//! A stream's bytes, which a port may alter. They pass through the framing and the checksums that
//! TCP uses.

use btl_core::framing::{Decoder, Pool, encode};
use btl_core::{Class, FaultKind, Frame, Limits, Sink};

use super::connection::Reception;
use super::fabric::Network;
use super::packet::{Packet, Piece};
use crate::simulator::random::{one_in, pick};
use crate::simulator::tally::Count;

/// Whether the port alters the next packet that it passes to this end.
fn strikes(net: &mut Network, end: usize, is_payload: bool) -> bool {
    let corruption = net.port_of(end).corruption;
    net.clock.now() < corruption.until
        && !net.is_looped_back(end)
        && match corruption.only_payloads {
            true => is_payload && net.rng.bool(),
            false => one_in(&mut net.rng, corruption.one_packet_in),
        }
}

/// Answers a connect as TCP does if its greeting was altered, and says whether it was.
pub(super) fn garbles_greeting(net: &mut Network, end: usize) -> bool {
    let altered = strikes(net, end, false);
    if altered {
        net.tally.note(Count::AlteredGreeting);
        net.hang_up(end, FaultKind::Corrupt);
    }
    altered
}

/// Passes a frame or a piece to the sink, if its checksums let it. False if they did not.
pub(super) fn receive(net: &mut Network, end: usize, packet: &Packet, sink: &mut dyn Sink) -> bool {
    let mut decoder = match std::mem::replace(&mut net.ends[end].reception, Reception::Stopped) {
        Reception::Fresh => Decoder::new(net.conn_of(end), Limits::MAX_FRAME as usize, true).into(),
        Reception::Open(decoder) => decoder,
        Reception::Stopped => return false,
    };
    let mut bytes = bytes_of(packet);
    if strikes(net, end, matches!(packet, Packet::Piece(_))) {
        // Headers are a small share of the bytes, and need their turn.
        let within = pick(&mut net.rng, &[40, usize::MAX, usize::MAX]).min(bytes.len());
        let at = net.rng.usize(..within);
        for byte in bytes[at..].iter_mut().take(pick(&mut net.rng, &[1, 2, 50])) {
            *byte ^= net.rng.u8(1..);
        }
        trace!(net.clock, "FAULT: {} gets byte {at} altered", net.name(end));
        net.tally.note(Count::Altered);
    }
    let outcome = decoder.consume(&bytes, &mut Pool::default(), sink);
    match &outcome {
        Ok(()) => net.ends[end].reception = Reception::Open(decoder),
        Err(fault) => net.sever(end, fault.kind()),
    }
    outcome.is_ok()
}

fn bytes_of(packet: &Packet) -> Vec<u8> {
    match packet {
        Packet::Frame(header, _) => {
            let (payload, class) = (&[], Class::Control);
            encode(
                &Frame {
                    header,
                    payload,
                    class,
                },
                true,
            )
        }
        Packet::Piece(Piece {
            head,
            offset: 0,
            bytes,
            ..
        }) => [head.bytes(), bytes].concat(),
        Packet::Piece(piece) => piece.bytes.clone(),
        _ => unreachable!("only frames and pieces have bytes"),
    }
}
