//! Takes what a module delivers while it is polled. Nothing here calls a module.

use btl_core::wireup::Link;
use btl_core::{BULK_HEADER, Conn, Event, Sink};

use super::fast;
use crate::channel::inbound;
use crate::peers::{Deferred, Peers, Role};
use crate::shared::Shared;
use crate::wire::{Data, Frame};

pub(super) struct ReceiveSink<'a> {
    module: u8,
    peers: &'a mut Peers,
    shared: &'a mut Shared,
}

impl<'a> ReceiveSink<'a> {
    #[inline(always)]
    pub fn new(module: u8, peers: &'a mut Peers, shared: &'a mut Shared) -> Self {
        Self {
            module,
            peers,
            shared,
        }
    }

    #[inline(always)]
    fn link(&self, conn: Conn) -> Link {
        let module = self.module;
        Link { module, conn }
    }

    #[inline(never)]
    fn other_frame(&mut self, conn: Conn, frame: &[u8]) {
        let link = self.link(conn);
        match fast::deliver(link, frame, self.peers, self.shared) {
            Some(peer) => self.shared.last_sender = peer,
            None => self.peers.handle_frame(link, frame, self.shared),
        }
    }
}

/// Part of a data frame's payload: from `offset`, to the end unless it has a `len`.
fn part(header: &[u8], offset: usize, len: Option<usize>) -> Option<Data> {
    let Ok(Frame::Data(data, _)) = Frame::parse(header) else {
        return None;
    };
    let offset = u32::try_from(offset).ok()?;
    Some(Data {
        ticket: data.ticket,
        offset: data.offset.saturating_add(offset),
        len: len.map_or(data.len.checked_sub(offset), |len| len.try_into().ok())?,
    })
}

impl Sink for ReceiveSink<'_> {
    fn frame(&mut self, conn: Conn, frame: &[u8]) {
        // Frames come in runs from one peer, so the last one's is tried without a look-up.
        let arrival = (self.shared.last_sender, self.link(conn), frame);
        let taken = match fast::has_data(frame) {
            false => fast::deliver_to_oldest::<false>(arrival, self.peers, self.shared),
            true => fast::deliver_to_oldest::<true>(arrival, self.peers, self.shared),
        };
        if taken.is_none() {
            self.other_frame(conn, frame);
        }
    }

    fn bulk_buffer(
        &mut self,
        conn: Conn,
        header: &[u8; BULK_HEADER],
        offset: usize,
    ) -> Option<&mut [u8]> {
        (self.peers).data_buffer(self.link(conn), part(header, offset, None)?)
    }

    fn bulk_filled(&mut self, conn: Conn, header: &[u8; BULK_HEADER], offset: usize, len: usize) {
        if let Some((peer, path)) = self.peers.links().path_of(self.link(conn))
            && let Some(part) = part(header, offset, Some(len))
        {
            self.peers.visit(peer, self.shared, |channel, shared| {
                inbound::handle_data_placed(channel, path, part, shared);
            });
        }
    }

    fn event(&mut self, event: Event) {
        if let Event::Incoming { conn, .. } = event {
            let link = self.link(conn);
            self.peers.links_mut().set_role(link, Role::Handshake);
        }
        (self.peers.links_mut()).defer(Deferred::Event(self.module, event));
    }
}
