//! A libfabric endpoint: a [`bml::Endpoint`], with the provider's state for it under bml's lock.
//!
//! | Module | Job |
//! |---|---|
//! | `state` | Owns the parts below, checks a call and passes it to them |
//! | `arguments`, `addresses` | A call as it comes in; the peer behind an address |
//! | `send`, `receive`, `probe`, `multi`, `access` | Start bml's operations |
//! | `request`, `records` | What is remembered of each until it is reported |
//! | `reporter`, `direction` | Turn their ends into CQ entries and counts |
//! | `confirmations` | Sends that wait for word from their peer |
//! | `staging` | One buffer in place of several parts |
//! | `sleepers` | Whose descriptor to make readable |
//! | `departures` | What it means when a peer has gone |

mod access;
mod addresses;
mod arguments;
mod confirmations;
mod departures;
mod direction;
mod multi;
mod probe;
mod receive;
mod records;
mod reporter;
mod request;
mod send;
mod sleepers;
mod staging;
mod state;

use std::sync::Arc;
use std::time::Duration;

use bml::locked::{Core, Embedded, Locked};
use bml::{Card, RegionKey};

use crate::abi::*;
use crate::bell::Bell;
use crate::errno::{Errno, Result};
use crate::region::Region;
pub use arguments::{Atomic, OneSided, Receive, Transmit, Verb};
pub use direction::UNSETTLED;
pub use reporter::ErrorEntry;
pub use sleepers::Awaited;
pub use state::State;

pub struct Endpoint {
    /// First, so that it closes before the copies that it sends from are dropped.
    inner: bml::Endpoint,
    state: Embedded<State>,
}

/// The one reason for which bml refuses its lock.
#[cold]
fn forked(_: bml::Error) -> Errno {
    Errno(FI_EOPBADSTATE)
}

impl Endpoint {
    pub fn new(inner: bml::Endpoint, state: State) -> Result<Self> {
        let state = Embedded::new(&inner, state);
        // A program may wait on another endpoint for what this one must do first.
        state.set_chore(State::settle).map_err(forked)?;
        Ok(Self { inner, state })
    }

    pub fn card(&self) -> Card {
        self.inner.card()
    }

    /// Runs a call under the endpoint's lock.
    #[inline(always)]
    pub fn lock<T>(&self, call: impl FnOnce(&mut Locked<'_, '_, State>) -> Result<T>) -> Result<T> {
        self.state.lock(call).map_err(forked)?
    }

    /// The same, for a call that makes no progress.
    pub fn with<T>(&self, call: impl FnOnce(&mut Core<'_>, &mut State) -> Result<T>) -> Result<T> {
        self.state.with(call).map_err(forked)?
    }

    /// Makes progress and looks once. `look` also says whether it found anything new.
    #[inline(always)]
    pub fn poll<T>(&self, look: impl FnOnce(&mut Core<'_>, &mut State) -> (T, bool)) -> Result<T> {
        let found = self.state.poll(
            #[inline(always)]
            |core, state| {
                state.settle_spinning(core);
                look(core, state)
            },
        );
        found.map_err(forked)
    }

    /// Makes progress until `look` finds something, or gives `None` at the timeout.
    pub fn wait<T>(
        &self,
        timeout: Duration,
        mut look: impl FnMut(&mut Core<'_>, &mut State) -> Option<T>,
    ) -> Result<Option<T>> {
        let found = self
            .state
            .wait(Some(timeout), State::is_confirming, |core, state| {
                state.settle(core);
                look(core, state)
            });
        found.map_err(forked)
    }

    pub fn expose(&self, key: u64, region: &Region) -> Result<()> {
        self.with(|core, state| state.expose(core, key, region))
    }

    /// Waits until no peer can touch the region through this endpoint, if any could.
    pub fn revoke(&self, key: u64) -> Result<()> {
        self.lock(|locked| {
            locked.revoke(RegionKey::from(key));
            Ok(())
        })
    }

    /// Has the bell rung when what is `awaited` comes. `FI_EAGAIN` if it has come already.
    pub fn prepare_sleep(&self, bell: &Arc<Bell>, awaited: Awaited) -> Result<()> {
        self.lock(|locked| {
            locked.progress();
            let (mut core, state) = locked.parts();
            state.prepare_sleep(&mut core, bell, awaited)
        })?;
        bml::handover::hand_over(&self.inner);
        Ok(())
    }

    /// Has every [`wait`](Self::wait) look again.
    pub fn wake(&self) {
        self.inner.wake();
    }

    /// Delivers what was sent, and closes. Fails if a peer may still be waiting for a message that
    /// is now lost, so that the runtime ends the job.
    pub fn close(&self) -> Result<()> {
        self.with(|core, state| {
            state.begin_close(core);
            Ok(())
        })?;
        let closed = self.inner.close();
        if let Err(error) = &closed {
            bml_host::log!(WARN, "{error}");
        }
        self.with(|core, state| {
            state.free_copies(core);
            closed.or_else(|_| state.reporter().check_losses(core))
        })
    }
}
