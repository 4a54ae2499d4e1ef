//! Messages that are taken out of matching before they are received.
#![allow(unsafe_code)]

use std::sync::{Arc, Weak};

use super::Endpoint;
use super::driver::Driver;
use super::messaging::message_of;
use crate::{Match, Operation, Received, Result, Source};
use bml_proto::Filter;
use bml_proto::Space;
use bml_proto::{ClaimId, Incoming, Notify};

/// A message taken out of matching, which only the holder can receive. If it is dropped instead,
/// the message goes to the oldest receive that accepts it, or back to its place in line.
#[derive(Debug)]
#[must_use]
pub struct Claim {
    driver: Weak<Driver>,
    pub(super) id: ClaimId,
    pub(super) space: Space,
    message: Received,
}

impl Claim {
    /// The message's sender, tag and length.
    pub fn message(&self) -> Received {
        self.message
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some(driver) = self.driver.upgrade()
            && let Some(mut state) = driver.enter_if_usable()
        {
            state.engine.release_claim(self.id);
            driver.follow_up(&mut state);
        }
    }
}

impl Endpoint {
    /// As [`peek`](Self::peek), but no other receive can then take the message.
    ///
    /// # Errors
    /// As for `peek`.
    pub fn claim(
        &self,
        source: impl Into<Source>,
        wanted: impl Into<Match>,
    ) -> Result<Option<Claim>> {
        let filter = Filter::new(source.into(), wanted.into());
        let mut state = self.driver.enter()?;
        self.driver.step(&mut state);
        Ok(state.engine.claim(&filter)?.map(|(id, message)| Claim {
            driver: Arc::downgrade(&self.driver),
            id,
            space: filter.wanted.space(),
            message,
        }))
    }

    /// Receives a claimed message.
    ///
    /// # Errors
    /// As for [`recv`](Self::recv), or if the claim is another endpoint's. If the receive could not
    /// start, the message is back in line.
    pub fn recv_claimed(&self, claim: Claim, buffer: &mut [u8]) -> Result<Received> {
        self.try_recv_claimed(&claim, buffer)
    }

    /// As [`recv_claimed`](Self::recv_claimed), but the caller keeps the claim, and can try again
    /// after [`Exhausted`](crate::ErrorKind::Exhausted).
    ///
    /// # Errors
    /// Also if the claim was used already.
    pub fn try_recv_claimed(&self, claim: &Claim, buffer: &mut [u8]) -> Result<Received> {
        let mut state = self.driver.enter()?;
        // SAFETY: `buffer` is borrowed until `finish` has seen the operation end.
        let buffer = unsafe { Incoming::new(buffer.as_mut_ptr(), buffer.len()) };
        let operation = (state.engine).receive_claimed(claim.id, buffer, Notify::Hold)?;
        message_of(self.finish(&mut state, operation))
    }

    /// [`recv_raw`](Self::recv_raw) for a claimed message.
    ///
    /// # Errors
    /// If the receive could not start. The message is then back in line.
    ///
    /// # Safety
    /// As for `recv_raw`.
    pub unsafe fn recv_claimed_raw(
        &self,
        claim: Claim,
        buffer: *mut u8,
        len: usize,
        token: u64,
    ) -> Result<Operation> {
        // SAFETY: the same contract.
        unsafe { self.try_recv_claimed_raw(&claim, buffer, len, token) }
    }

    /// As [`recv_claimed_raw`](Self::recv_claimed_raw), but the caller keeps the claim.
    ///
    /// # Errors
    /// If the receive could not start. Unless the claim was used already, it still stands.
    ///
    /// # Safety
    /// As for [`recv_raw`](Self::recv_raw).
    pub unsafe fn try_recv_claimed_raw(
        &self,
        claim: &Claim,
        buffer: *mut u8,
        len: usize,
        token: u64,
    ) -> Result<Operation> {
        // SAFETY: the caller's promise.
        let buffer = unsafe { Incoming::new(buffer, len) };
        (self.driver.enter()?.engine).receive_claimed(claim.id, buffer, Notify::queue(token))
    }

    /// Throws a claimed message away without fetching it. Its send succeeds. Another endpoint's
    /// claim is only dropped, with a warning.
    pub fn discard(&self, claim: Claim) {
        let discarded = (self.driver.enter()).map(|mut state| state.engine.discard(claim.id));
        if matches!(discarded, Ok(false)) {
            bml_host::log!(
                WARN,
                "nothing was discarded: the claim is another endpoint's, or was used already"
            );
        }
    }
}
