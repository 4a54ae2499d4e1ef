//! The sending side of a large message: it is offered, and then waits to be read or pulled.

use btl_core::{Access, BULK_HEADER, Class, Frame};

use super::memory::Pin;
use super::{Chore, Engine, Outgoing, Tenure};
use crate::channel::Malformed;
use crate::channel::frame::{self, Data, OfferedKey, Pull};
use crate::health::bits;

/// Far more than a receiver asks for at one time.
const MOST_PULLS: usize = 4096;
/// Frames handed to a module in one call, so that it can make them one write.
const BATCH: usize = 16;
/// A batch ends once it has this many bytes.
const BATCH_BYTES: usize = 1 << 20;

/// A message whose buffer is the copy kept for replay, until the receiver says that it is done.
pub(super) struct Offered {
    pub op: u32,
    pub buffer: Outgoing,
    /// The registrations made for this message alone.
    pub pins: Vec<Pin>,
    /// The receiver has asked for some of it.
    pub pulled: bool,
}

pub(super) struct Serving {
    pull: Pull,
    sent: u32,
}

impl Engine {
    /// Registers a message with the active modules for which reading it beats sending it.
    pub(super) fn expose(&mut self, peer: u32, buffer: Outgoing) -> (Vec<OfferedKey>, Vec<Pin>) {
        let (mut keys, mut pins) = (Vec::<OfferedKey>::new(), Vec::new());
        if buffer.tenure() == Tenure::Revocable {
            return (keys, pins);
        }
        let span = buffer.span();
        let lasting = self.memory.holds(span);
        for rail in bits(self.peers[peer].route.active) {
            let rail = &self.peers[peer].route.rails[rail];
            let module = rail.plan.local;
            let from = if lasting {
                rail.limits.read_lasting_from
            } else {
                rail.limits.read_transient_from
            };
            if from.is_some_and(|from| span.len() >= from.max(1) as usize)
                && keys.iter().all(|key| key.module != module)
                && let Some(pinned) = self.pin(module, span, Access::Source)
            {
                keys.push(OfferedKey {
                    module,
                    base: pinned.base,
                    key: pinned.key,
                });
                pins.extend(pinned.transient);
            }
        }
        (keys, pins)
    }

    pub(super) fn handle_pull(
        &mut self,
        peer: u32,
        rail: usize,
        pull: Pull,
    ) -> Result<(), Malformed> {
        let remote = &mut self.peers[peer];
        // A pull from a rail that woke up late may name a message that is long done.
        let Some(offered) = remote.channel.offers.get_mut(&pull.offer) else {
            return Ok(());
        };
        let inside = pull
            .offset
            .checked_add(pull.len.into())
            .is_some_and(|end| end <= offered.buffer.bytes().len() as u64);
        let serving = &mut remote.route.rails[rail].serving;
        if !inside || pull.len == 0 || serving.len() >= MOST_PULLS {
            return Err(Malformed("it asks for more than was offered"));
        }
        offered.pulled = true;
        serving.push_back(Serving { pull, sent: 0 });
        self.peers.mark_dirty(peer);
        Ok(())
    }

    pub(super) fn handle_done(&mut self, peer: u32, offer: u64, reads: &[u8]) {
        let remote = &mut self.peers[peer];
        let Some(Offered { op, pins, .. }) = remote.channel.offers.remove(&offer) else {
            return;
        };
        for (rail, bytes) in frame::reads(reads) {
            if let Some(rail) = remote.route.rails.get_mut(usize::from(rail)) {
                rail.bytes_sent = rail.bytes_sent.saturating_add(bytes);
            }
        }
        remote.channel.watchdog.messages_moved = true;
        if !matches!(remote.life, super::peers::Life::Open) {
            self.peers.mark_dirty(peer);
        }
        self.chores.extend(pins.into_iter().map(Chore::Unpin));
        self.ops.end(op, Ok(()));
    }

    pub(super) fn serve_pulls(&mut self, peer: u32) {
        let remote = &mut self.peers[peer];
        let offers = &remote.channel.offers;
        for rail in remote
            .route
            .rails
            .iter_mut()
            .filter(|rail| !rail.serving.is_empty())
        {
            rail.serving
                .retain(|serving| offers.contains_key(&serving.pull.offer));
            // Whole cache lines, so that every copy after the first is as aligned as the buffer.
            let most = (rail.limits.max_frame - BULK_HEADER as u32) & !63;
            while let (Some(link), false) =
                (rail.link, rail.blocked.bulk || rail.serving.is_empty())
            {
                let mut headers = [[0; BULK_HEADER]; BATCH];
                let mut payloads: [&[u8]; BATCH] = [&[]; BATCH];
                let (mut count, mut bytes) = (0, 0);
                for &Serving { pull, mut sent } in rail.serving.iter().take(BATCH) {
                    let source = &offers[&pull.offer].buffer.bytes()[pull.offset as usize..];
                    while sent < pull.len && count < BATCH && bytes < BATCH_BYTES {
                        let len = most.min(pull.len - sent);
                        headers[count] = Data {
                            ticket: pull.ticket,
                            offset: sent,
                            len,
                        }
                        .encode();
                        payloads[count] = &source[sent as usize..][..len as usize];
                        (sent, count, bytes) = (sent + len, count + 1, bytes + len as usize);
                    }
                }
                let frames: [Frame<'_>; BATCH] = std::array::from_fn(|i| Frame {
                    header: &headers[i],
                    payload: payloads[i],
                    class: Class::Bulk,
                });
                let module = self.modules.get(link.module);
                let taken =
                    module.map_or(0, |module| module.send_batch(link.conn, &frames[..count]));
                rail.blocked.bulk = taken < count;
                for payload in &payloads[..taken] {
                    rail.bytes_sent += payload.len() as u64;
                    if let Some(serving) = rail.serving.front_mut() {
                        serving.sent += payload.len() as u32;
                        if serving.sent == serving.pull.len {
                            rail.serving.pop_front();
                        }
                    }
                }
            }
        }
    }
}
