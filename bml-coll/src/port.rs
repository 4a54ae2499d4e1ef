//! A real group, as a machine's [`Port`].
#![allow(unsafe_code)]

use std::time::{Duration, Instant};

use bml::{Envelope, Group, Match, Operation, RailState, Result};

use crate::machine::Port;

/// Looking at routes allocates, so a call seldom does.
const ROUTES_LAST: Duration = Duration::from_millis(250);

pub(crate) struct GroupPort {
    pub group: Group,
    /// Whether they needed long segments, and when.
    routes: Option<(bool, Instant)>,
}

impl GroupPort {
    pub fn new(group: Group) -> Self {
        Self {
            group,
            routes: None,
        }
    }
}

/// Whether the route is shared memory within a host, or between hosts one TCP rail and no other in prospect.
fn is_plain(group: &Group, rank: u32) -> bool {
    let Ok(status) = group.status(group.peer(rank)) else {
        return false;
    };
    let mut rails = status.rails.iter().filter(|it| it.state != RailState::Down);
    if group.host_of(rank) == group.host_of(group.rank()) {
        return rails.any(|it| it.component == "sm");
    }
    (rails.next())
        .is_some_and(|first| first.component == "tcp" && rails.all(|it| it.local == first.local))
}

impl Port for GroupPort {
    #[inline]
    unsafe fn send(
        &mut self,
        rank: u32,
        tag: u64,
        bytes: *const [u8],
        token: u64,
    ) -> Result<Option<Operation>> {
        let (peer, envelope) = (self.group.peer(rank), Envelope::tagged(tag));
        // SAFETY: the caller's promise.
        unsafe {
            self.group
                .send_raw(peer, envelope, bytes.cast(), bytes.len(), token)
        }
    }

    #[inline]
    unsafe fn receive(&mut self, rank: u32, room: *mut [u8], token: u64) -> Result<Operation> {
        let source = self.group.peer(rank).into();
        // SAFETY: the caller's promise.
        unsafe {
            self.group
                .recv_raw(source, Match::any_tag(), room.cast(), room.len(), token)
        }
    }

    fn needs_long_segments(&mut self, ranks: [u32; 2]) -> bool {
        let now = Instant::now();
        self.routes.take_if(|(_, at)| now - *at > ROUTES_LAST);
        let group = &self.group;
        let look = || (!ranks.iter().all(|&rank| is_plain(group, rank)), now);
        self.routes.get_or_insert_with(look).0
    }

    fn cancel(&mut self, operation: Operation) {
        self.group.cancel(operation);
    }

    fn revoke(&mut self, cause: &str) {
        self.group.revoke(cause);
    }
}
