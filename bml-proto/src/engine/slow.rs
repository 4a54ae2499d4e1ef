//! Tells a slow path from a silent one.

use super::Engine;
use crate::channel::frame::Signal;
use crate::health::{Time, bits, slow_patience};

impl Engine {
    /// Takes arriving bytes for progress, here and at their sender, which may hear nothing else.
    pub(super) fn note_arrivals(&mut self, peer: u32, now: Time) {
        let remote = &mut self.peers[peer];
        let (route, watchdog) = (&mut remote.route, &mut remote.channel.watchdog);
        let heard = watchdog.take_heard();
        if heard == 0 {
            return;
        }
        route.death.handle_heard(now);
        for index in bits(heard & route.connected()) {
            let rail = &mut route.rails[index];
            let mid_frame = std::mem::take(&mut rail.mid_frame);
            let seen = std::mem::replace(&mut rail.bytes_seen, rail.bytes_received);
            let payload = seen != rail.bytes_received;
            let flows = std::mem::take(&mut rail.receipted) || mid_frame || payload;
            // Whole frames on a rail in use are acknowledged anyway.
            let unanswered = mid_frame || (payload && !(rail.is_up() && rail.chunks.is_empty()));
            if unanswered && rail.health.poll_receipt(now) {
                rail.signal(Signal::Receiving);
            }
            if flows && let Some(lasted) = rail.health.handle_flow(now) {
                route.congestion.handle_backlog(now, lasted);
            }
            if flows && rail.is_up() {
                watchdog.handle_flow(now);
            }
            // Probes say nothing for a rail on trial, whose long frames may be stuck on their own.
            if (flows || rail.is_up()) && rail.health.keep_connection() {
                self.wireup.cancel_dial(rail.id(remote.id));
            }
        }
        self.follow_wireup();
    }

    /// Gives the rails that have not answered a probe longer, if their paths are known to be slow.
    pub(super) fn allow_for_slowness(&mut self, peer: u32, now: Time) {
        let remote = &mut self.peers[peer];
        let (route, suspects) = (&remote.route, remote.channel.watchdog.suspects());
        if suspects == 0 {
            return;
        }
        let slowest = |rails: u16| {
            let links = bits(rails).filter_map(|rail| route.rails[rail].link);
            links
                .map(|link| self.modules.slowness(link))
                .max()
                .unwrap_or_default()
        };
        let on_trial = route.mask(|rail| rail.link.is_some() && !rail.is_up()) != 0;
        let mut slack = slow_patience(slowest(suspects), &self.settings);
        // An idle socket may share a queue that only a busy one has measured.
        if suspects & route.mask(|rail| !rail.limits.polls_memory) != 0 {
            slack = slack
                .max(2 * slowest(route.connected()))
                .max(route.congestion.patience(now, on_trial));
        }
        remote.channel.watchdog.set_slack(slack, &self.settings);
    }
}
