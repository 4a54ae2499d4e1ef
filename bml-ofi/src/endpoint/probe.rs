//! The forms of `fi_trecvmsg` that deal with a message which is already waiting.

use bml::locked::{ClaimId, Core};
use bml::{Match, Received, Source};

use super::receive::Buffer;
use super::records::Status;
use super::reporter::Reporter;
use super::request::Request;
use crate::abi::*;
use crate::errno::{Errno, Result, require};

const PEEK_AND_CLAIM: u64 = FI_PEEK | FI_CLAIM;
const PEEK_AND_DISCARD: u64 = FI_PEEK | FI_DISCARD;
const CLAIM_AND_DISCARD: u64 = FI_CLAIM | FI_DISCARD;

/// A claim is named by the context that made it. The forms that use one ignore `source`.
pub fn probe(
    core: &mut Core<'_>,
    reporter: &mut Reporter,
    source: Result<Source>,
    wanted: Match,
    buffer: Buffer,
    flags: u64,
) -> Result<()> {
    let key = buffer.request().context as u64;
    let claimed = |core: &mut Core<'_>| core.find_claim(key).ok_or(Errno(FI_EINVAL));
    let found = match flags {
        FI_PEEK => core.peek(source?, wanted),
        PEEK_AND_CLAIM => {
            require(key != 0 && claimed(core).is_err(), FI_EINVAL)?;
            let claim = core.claim_as(source?, wanted, key);
            claim.map(|claim| claim.map(|(_, message)| message))
        }
        PEEK_AND_DISCARD => {
            let claim = core.claim(source?, wanted);
            claim.map(|claim| claim.and_then(|(claim, _)| discard(core, claim)))
        }
        CLAIM_AND_DISCARD => {
            let claim = claimed(core)?;
            Ok(discard(core, claim))
        }
        FI_CLAIM => {
            let claim = claimed(core)?;
            return buffer.post_claimed(core, reporter, claim, None);
        }
        _ => return Err(Errno(FI_EBADFLAGS)),
    };
    let departures = reporter.departures();
    let (message, status) = match found {
        Ok(Some(message)) => (Some(message), Status::Normal),
        // That a peer has finished is no fault of a search for its messages.
        Err(error) if !departures.has_finished(&error) => {
            (None, Status::Failed(departures.report(error)))
        }
        _ => (None, Status::Failed(Errno(FI_ENOMSG))),
    };
    // Nothing is received, so the entry has no buffer and gives the whole length.
    let request = Request {
        buffer: 0,
        room: usize::MAX,
        ..buffer.request()
    };
    reporter.post(core, request, message, status);
    Ok(())
}

fn discard(core: &mut Core<'_>, claim: ClaimId) -> Option<Received> {
    let message = core.claimed(claim);
    core.discard(claim);
    message
}
