//! A real group, as a machine's [`Port`].
#![allow(unsafe_code)]

use std::time::{Duration, Instant};

use bml::{Envelope, Group, Match, Operation, RailState, Result};

use crate::machine::Port;
use crate::schedule::Route;

/// Looking at routes allocates, so a call seldom does.
const ROUTES_LAST: Duration = Duration::from_millis(250);

pub(crate) struct GroupPort {
    pub group: Group,
    /// The last look, and its time.
    routes: Option<(Route, Instant)>,
}

impl GroupPort {
    pub fn new(group: Group) -> Self {
        Self {
            group,
            routes: None,
        }
    }
}

/// A rail counts unless it is down, since it may only be connecting, or resting.
fn route_to(group: &Group, rank: u32) -> Route {
    let mut rails = (group.status(group.peer(rank))).map_or(Vec::new(), |status| status.rails);
    rails.retain(|rail| rail.state != RailState::Down);
    if rails.iter().any(|rail| rail.component == "sm") {
        Route::Single
    } else if rails.iter().any(|rail| rail.component != "tcp") {
        Route::Other
    } else if rails.len() > 1 {
        Route::Striped
    } else {
        Route::Single
    }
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

    fn route(&mut self, [one, other]: [u32; 2]) -> Route {
        let now = Instant::now();
        self.routes.take_if(|(_, at)| now - *at > ROUTES_LAST);
        let group = &self.group;
        let look = || (route_to(group, one).max(route_to(group, other)), now);
        self.routes.get_or_insert_with(look).0
    }

    fn cancel(&mut self, operation: Operation) {
        self.group.cancel(operation);
    }

    fn revoke(&mut self, cause: &str) {
        self.group.revoke(cause);
    }
}
