//! Weighs a failed dial as evidence that the peer's process has ended.

use btl_core::{Fault, FaultKind, ModuleInfo};

use super::Engine;
use super::rails::Rail;
use crate::ErrorKind;
use crate::channel::frame::Signal;
use crate::health::{Evidence, Time, Verdict};

pub(super) const SEE_ITS_OUTPUT: &str =
    "its own output, or its host's log, should say why it ended";

/// No firewall stands between two processes that share memory.
fn shares_memory(info: &ModuleInfo) -> bool {
    info.host_only && info.limits.polls_memory
}

impl Engine {
    fn evidence(&self, peer: u32, index: usize, fault: &Fault) -> Evidence {
        let remote = &self.peers[peer];
        let (rails, rail) = (&remote.route.rails, &remote.route.rails[index]);
        let info = |rail: &Rail| &self.listing.modules[usize::from(rail.plan.local)].info;
        let stranger = fault.kind() == FaultKind::Stranger;
        // Some other program, or a firewall, may take a connection only to close it.
        let shut_out =
            fault.kind() == FaultKind::Rejected && rail.health.reached && !rail.limits.polls_memory;
        let refused = stranger || shut_out || fault.kind() == FaultKind::NoListener;
        let counts = match remote.route.was_reached() {
            // The address of a rail that never worked may lead to some other host.
            true => rail.health.reached,
            // Two hosts can be mistaken for one, and a restartable module may be away unannounced.
            false => {
                let is_local = rails.iter().all(|rail| info(rail).host_only);
                !rail.limits.restartable && (is_local || !info(rail).host_only)
            }
        };
        if !refused || !counts || remote.far_module_is_suspended(rail) {
            Evidence::Nothing
        } else if shares_memory(info(rail)) || (stranger && rail.health.reached) {
            Evidence::Absence
        } else {
            Evidence::Refusal
        }
    }

    /// Gives the peer up if this failure completes the case against it, and says whether it did.
    pub(super) fn judge_death(
        &mut self,
        peer: u32,
        index: usize,
        fault: &Fault,
        now: Time,
    ) -> bool {
        let evidence = self.evidence(peer, index, fault);
        let remote = &mut self.peers[peer];
        let route = &mut remote.route;
        if !route.death.heeds(evidence) {
            return false;
        }
        route.death.handle_dial_failed(now, evidence);
        // A module that cannot tell has a device or a kernel that breaks a dead connection.
        let answers = |link| self.modules.host_answers(link).unwrap_or(true);
        let mut held = route.rails.iter().filter_map(|rail| rail.link).any(answers);
        // After an orderly close, what takes a dial and says nothing is some other program.
        held |= !route.death.has_closed()
            && self.wireup.handshakes_with(remote.id).any(|link| {
                let info = &self.listing.modules[usize::from(link.module)].info;
                (self.modules.host_answers(link)).unwrap_or(shares_memory(info))
            });
        // An idle connection shows nothing, so each gets something to carry.
        (route.rails.iter_mut()).for_each(|rail| rail.signal(Signal::Plain));
        if held {
            route.death.handle_held(now);
            return false;
        }
        if evidence != Evidence::Nothing {
            route.rails[index].health.keep_dialling(now);
        }
        let Some(verdict) = route
            .death
            .verdict(now, route.was_reached(), &self.settings)
        else {
            return false;
        };
        let otherwise = match verdict {
            Verdict::Gone => String::new(),
            Verdict::Refused => format!(
                "; if it still runs, a firewall has refused it for {:?} (bml_refusal_timeout)",
                self.settings.refusal_timeout
            ),
        };
        let tried = self.describe_rails(peer);
        let what =
            format_args!("has gone without a goodbye; tried {tried}; {SEE_ITS_OUTPUT}{otherwise}");
        self.give_up(peer, ErrorKind::PeerFailed, what);
        true
    }
}
