//! The bytes of a transfer at its sender, and the keys with which the peer may read them.

use btl_core::{Access, Span};

use super::pieces::Piece;
use crate::bits::bits;
use crate::buffer::Outgoing;
use crate::io::{Io, Pin};
use crate::path::PathId;
use crate::protocol::context::Context;
use crate::region;
use crate::wire::Key;

/// What is offered.
#[derive(Clone, Copy)]
pub(crate) enum Source {
    /// With its send's slot.
    Message(u32, Outgoing),
    /// Bytes that the peer writes to exposed memory.
    Put(Outgoing),
    Exposed(region::Target),
}

impl Source {
    pub(super) fn buffer(self) -> Option<Outgoing> {
        match self {
            Self::Message(_, buffer) | Self::Put(buffer) => Some(buffer),
            Self::Exposed(_) => None,
        }
    }

    pub(super) fn span(self) -> Span {
        match self {
            Self::Message(_, buffer) | Self::Put(buffer) => buffer.span(),
            Self::Exposed(target) => target.view.span(),
        }
    }

    pub(super) fn slot(self) -> Option<u32> {
        match self {
            Self::Message(slot, _) => Some(slot),
            _ => None,
        }
    }

    /// Registers it with the active modules for which reading beats sending, and adds to `pins` what
    /// is this transfer's to release. Where that is slow, it registers only the piece at `offset`.
    pub(super) fn register(
        self,
        offset: usize,
        pins: &mut Vec<Pin>,
        cx: &mut Context<'_>,
        io: &mut dyn Io,
    ) -> Vec<Key> {
        let (mut keys, mut span) = (Vec::<Key>::new(), self.span());
        if (self.buffer()).is_some_and(|it| it.tenure().is_revocable()) {
            return keys;
        }
        let (route, len) = (cx.connection.route(), span.len());
        let lasting = cx.memory.is_lasting(match self {
            Self::Exposed(target) => target.whole.span(),
            _ => span,
        });
        let reaches = |from: Option<u32>| from.is_some_and(|from| len >= from.max(1) as usize);
        let is_short = |id: PathId| !lasting && !reaches(route[id].limits().read_transient_from);
        let mut paths = route.active()
            & route.select(|path| {
                let limits = path.limits();
                let may_last = lasting || limits.piece.is_some();
                (limits.reads_changing || self.slot().is_some())
                    && ((may_last && reaches(limits.read_lasting_from))
                        || (!lasting && reaches(limits.read_transient_from)))
            });
        let slow = paths & route.select(|it| it.limits().piece.is_some() && !lasting);
        if let Some(size) = bits(slow).find_map(|id| route[id].limits().piece) {
            let piece = Piece::at(offset, len, size);
            paths = piece.path(route, slow).map_or(0, |id| 1 << id);
            span = (span.part(offset, piece.range.end - offset)).expect("a piece lies inside");
        } else if offset > 0 {
            return keys;
        }
        for id in bits(paths) {
            let module = route[id].plan().local;
            let how = (module, is_short(id));
            let mut pin = || match self {
                Self::Exposed(it) => {
                    (cx.memory).pin_region(how, (it.region, it.whole.span(), span), io)
                }
                _ => cx.memory.pin(how, span, (Access::Source, None), io),
            };
            if keys.iter().all(|key| key.module != module)
                && let Some(pinned) = pin()
            {
                keys.push(Key {
                    module,
                    base: pinned.base.into(),
                    len: (span.len() as u64).into(),
                    key: pinned.key,
                });
                pins.extend(pinned.transient.then_some(pinned.pin));
            }
        }
        keys
    }
}
