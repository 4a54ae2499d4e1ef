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

/// The low bits of the tags with which MPICH's `MPI_Dist_graph_create` sends edges.
const MPICH_TOPOLOGY_TAGS: [u16; 2] = [26, 27];

#[derive(Default)]
pub struct Prober {
    /// For each of those tags: the last peek that could have found a message did not.
    withheld: [bool; 2],
}

impl Prober {
    /// A claim is named by the context that made it. The forms that use one ignore `source`.
    pub fn probe(
        &mut self,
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
            FI_PEEK => {
                let (source, found) = (source?, core.peek(source?, wanted));
                found.map(|found| found.filter(|it| source != Source::Any || self.shows(it)))
            }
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

    /// Whether a peek at any source may find this message yet.
    ///
    /// MPICH probes for edges, and then receives from any source. If its message to itself lands in
    /// between, it takes that one at the length of ours, and builds a wrong graph. So it must poll once
    /// more first. To any other caller the message merely comes one peek later.
    fn shows(&mut self, message: &Received) -> bool {
        let at = MPICH_TOPOLOGY_TAGS
            .iter()
            .position(|it| *it == message.tag as u16);
        at.is_none_or(|at| {
            self.withheld[at] ^= true;
            !self.withheld[at]
        })
    }
}

fn discard(core: &mut Core<'_>, claim: ClaimId) -> Option<Received> {
    let message = core.claimed(claim);
    core.discard(claim);
    message
}
