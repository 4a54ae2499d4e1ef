//! The channels of the peers in use, and which of them need attention.

use rustc_hash::FxHashMap;

use crate::channel::Channel;
use crate::connection::FastPath;
use crate::time::{Time, earliest};

/// Peers with indices below this are found without hashing.
const DENSE: usize = 1 << 16;
/// Ticks do not look at a peer whose deadline is further off than this.
const FAR_OFF: Time = Time::from_millis(500);
/// Slots are aligned, and glibc does not reuse a freed block for another such, so some are kept.
const MOST_SPARE: usize = 32;

#[repr(C)]
struct PeerSlot {
    fast: FastPath,
    channel: Channel,
    /// It has had traffic since the last sample, so the next one looks at it.
    sampled: bool,
    /// Some of that went by the fast path, which therefore stays open past the sample.
    streaming: bool,
    due: Option<Time>,
    in_active: bool,
    in_watched: bool,
    in_dormant: bool,
    /// Something here has wanted the peer, which did not merely call.
    is_wanted: bool,
}

#[derive(Default)]
pub(crate) struct Table {
    dense: Vec<Option<Box<PeerSlot>>>,
    /// The peers that may have something to transmit.
    active: Vec<u32>,
    sparse: FxHashMap<u32, Box<PeerSlot>>,
    /// In the order of their first use.
    live: Vec<u32>,
    /// The peers that are sampled, or have a deadline.
    watched: Vec<u32>,
    /// Those whose deadlines were far off, as every idle peer's is, and the earliest of these.
    dormant: Vec<u32>,
    dormant_until: Option<Time>,
    #[allow(clippy::vec_box, reason = "the boxes are what is reused")]
    spare: Vec<Box<PeerSlot>>,
}

impl Table {
    #[inline(always)]
    fn entry(&mut self, peer: u32) -> Option<&mut PeerSlot> {
        #[cold]
        fn hashed(sparse: &mut FxHashMap<u32, Box<PeerSlot>>, peer: u32) -> Option<&mut PeerSlot> {
            sparse.get_mut(&peer).map(Box::as_mut)
        }
        match self.dense.get_mut(peer as usize) {
            Some(entry) => entry.as_deref_mut(),
            None => hashed(&mut self.sparse, peer),
        }
    }

    /// It is open only while the peer is sampled, so that a timer will count what it did.
    #[inline(always)]
    pub fn fast_path(&mut self, peer: u32) -> Option<&mut FastPath> {
        Some(&mut self.entry(peer)?.fast)
    }

    /// Its counts of frames and bytes may lag behind the fast path.
    pub fn get(&self, peer: u32) -> Option<&Channel> {
        let entry = self.dense.get(peer as usize).map(Option::as_ref);
        Some(&entry.unwrap_or_else(|| self.sparse.get(&peer))?.channel)
    }

    /// The same, with the counts brought up to date.
    pub fn get_current(&mut self, peer: u32) -> Option<&Channel> {
        let entry = self.entry(peer)?;
        entry.streaming |= entry.channel.connection_mut().catch_up(&mut entry.fast);
        Some(&entry.channel)
    }

    pub(super) fn want(&mut self, peer: u32) {
        (self.entry(peer).into_iter()).for_each(|entry| entry.is_wanted = true);
    }

    /// Whether the peer is wanted here or has sent anything. One that only says goodbye is not.
    pub fn is_in_use(&mut self, peer: u32) -> bool {
        let has_traffic = |channel: &Channel| {
            let counters = channel.connection().counters();
            counters.messages_sent + counters.messages_received > 0
                || channel.route().iter().any(|it| it.traffic().received > 0)
        };
        self.entry(peer).is_some_and(|it| it.is_wanted)
            || self.get_current(peer).is_some_and(has_traffic)
    }

    pub fn live(&self) -> &[u32] {
        &self.live
    }

    pub fn iter(&self) -> impl Iterator<Item = &Channel> {
        self.live.iter().filter_map(|peer| self.get(*peer))
    }

    pub(super) fn insert(&mut self, channel: Channel) {
        let peer = channel.peer();
        let slot = PeerSlot {
            fast: FastPath::default(),
            channel,
            sampled: false,
            streaming: false,
            due: None,
            in_active: false,
            in_watched: false,
            in_dormant: false,
            is_wanted: false,
        };
        let entry = match self.spare.pop() {
            Some(mut entry) => {
                *entry = slot;
                entry
            }
            None => Box::new(slot),
        };
        self.live.push(peer);
        if (peer as usize) < DENSE {
            (self.dense).resize_with(self.dense.len().max(peer as usize + 1), || None);
            self.dense[peer as usize] = Some(entry);
        } else {
            self.sparse.insert(peer, entry);
        }
    }

    pub(super) fn remove(&mut self, peer: u32) {
        let entry = match self.dense.get_mut(peer as usize) {
            Some(entry) => entry.take(),
            None => self.sparse.remove(&peer),
        };
        let has_room = self.spare.len() < MOST_SPARE;
        self.spare.extend(entry.filter(|_| has_room));
        self.live.retain(|other| *other != peer);
    }

    /// A channel to change, which will transmit afterwards.
    pub(super) fn edit(&mut self, peer: u32) -> Option<&mut Channel> {
        if !std::mem::replace(&mut self.entry(peer)?.in_active, true) {
            self.active.push(peer);
        }
        let entry = self.entry(peer)?;
        entry.streaming |= (entry.channel.connection_mut()).close_fast_path(&mut entry.fast);
        Some(&mut entry.channel)
    }

    #[inline(always)]
    pub(super) fn has_active(&self) -> bool {
        !self.active.is_empty()
    }

    /// Runs `transmit` on the next channel that was changed, and then `lend` if it is sampled.
    /// Returns the peer, and whether it has sent a numbered frame.
    pub(super) fn serve_active<C>(
        &mut self,
        cx: &mut C,
        transmit: impl FnOnce(&mut Channel, &mut C),
        lend: impl FnOnce(&Channel, &mut FastPath, &C),
    ) -> Option<(u32, bool)> {
        let peer = self.active.pop()?;
        let Some(entry) = self.entry(peer) else {
            return Some((peer, false));
        };
        let before = entry.channel.connection().next();
        entry.in_active = false;
        transmit(&mut entry.channel, cx);
        if entry.sampled {
            lend(&entry.channel, &mut entry.fast, cx);
        }
        Some((peer, entry.channel.connection().next() > before))
    }

    /// Has the next sample look at the peer.
    pub(super) fn sample(&mut self, peer: u32) {
        self.watch(peer, |entry| entry.sampled = true);
    }

    pub(super) fn set_due(&mut self, peer: u32, due: Option<Time>) {
        self.watch(peer, |entry| entry.due = due);
    }

    fn watch(&mut self, peer: u32, change: impl FnOnce(&mut PeerSlot)) {
        let Some(entry) = self.entry(peer) else {
            return;
        };
        change(entry);
        if !std::mem::replace(&mut entry.in_watched, true) {
            self.watched.push(peer);
        }
    }

    /// Adds the peers whose timers are to run to `due`, each with whether it stays sampled. Returns
    /// the earliest deadline of the others.
    pub(super) fn take_due(
        &mut self,
        now: Time,
        samples: bool,
        due: &mut Vec<(u32, bool)>,
    ) -> Option<Time> {
        if self.dormant_until.take_if(|until| *until <= now).is_some() {
            for peer in std::mem::take(&mut self.dormant) {
                self.watch(peer, |entry| entry.in_dormant = false);
            }
        }
        let (mut watched, mut next) = (std::mem::take(&mut self.watched), None::<Time>);
        let (mut dormant, mut dormant_until) =
            (std::mem::take(&mut self.dormant), self.dormant_until);
        watched.retain(|&peer| {
            let Some(entry) = self.entry(peer) else {
                return false;
            };
            if (samples && entry.sampled) || entry.due.is_some_and(|due| due <= now) {
                let used = entry.channel.connection_mut().catch_up(&mut entry.fast);
                due.push((peer, std::mem::take(&mut entry.streaming) || used));
                (entry.sampled, entry.due) = (false, None);
            }
            next = earliest([next, entry.due]);
            entry.in_watched = entry.sampled || entry.due.is_some_and(|due| due <= now + FAR_OFF);
            if !entry.in_watched && entry.due.is_some() {
                dormant_until = earliest([dormant_until, entry.due]);
                dormant.extend((!std::mem::replace(&mut entry.in_dormant, true)).then_some(peer));
            }
            entry.in_watched
        });
        (self.watched, self.dormant, self.dormant_until) = (watched, dormant, dormant_until);
        earliest([next, dormant_until])
    }
}
