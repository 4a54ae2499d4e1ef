//! Dials a peer that has not been met, for a reason other than a message or at further addresses.

use std::time::Duration;

use super::Channel;
use crate::card::{self, Contact};
use crate::shared::Shared;

/// How long closing waits for a rank that it has never met, which may be stopped or out of reach.
const FAREWELL_TIME: Duration = Duration::from_secs(1);

/// Dials a rank that was never used, since it could not otherwise tell this close from a crash.
pub fn bid_farewell(channel: &mut Channel, shared: &mut Shared) {
    let is_unused = channel.is_unmet() && !channel.connection().paths().is_engaged();
    if is_unused && channel.connection().close().is_open() && channel.route().len() > 0 {
        channel.interest.farewell = true;
        channel.engage(true, shared);
        let deadline = shared.shutdown.deadline().min(shared.now + FAREWELL_TIME);
        channel.begin_close(deadline, shared);
    }
}

/// Monitors the peer and connects, since only a connection can tell whether it lives.
pub fn seek(channel: &mut Channel, shared: &mut Shared) {
    channel.monitor(true);
    channel.interest.on_trial = false;
    if !channel.connection().paths().is_engaged()
        && !channel.is_self()
        && channel.refusal().is_none()
    {
        channel.interest.sought = true;
        channel.engage(true, shared);
    }
}

/// Stops dialling a peer that was sought, unless it has answered or is wanted.
pub fn stop_seeking(channel: &mut Channel, shared: &mut Shared) {
    channel.interest.on_trial |= channel.interest.sought && channel.is_unmet();
    channel.end_trial(shared);
}

/// Dials a peer that the application has not asked for.
pub fn begin_trial(channel: &mut Channel, shared: &mut Shared) {
    if channel.is_unmet() && !channel.connection().paths().is_engaged() {
        (channel.interest.sought, channel.interest.on_trial) = (true, true);
        (shared.introductions.schedule).begin_trial(channel.peer(), shared.now, &shared.settings);
        channel.engage(true, shared);
    }
}

/// Takes further places to dial, and tries them if a first connection is wanted.
pub fn add_contacts(channel: &mut Channel, mut contacts: Vec<Contact>, shared: &mut Shared) {
    let is_rank = shared.names.job_of(channel.peer()).is_some();
    let is_unmet = channel.is_unmet();
    if let Some(far) = channel.route().far() {
        if contacts.iter().all(|it| it.is_in(far)) {
            return;
        }
        if is_rank || !is_unmet {
            contacts.retain(|it| !it.is_in(far));
            return channel
                .connection_mut()
                .paths_mut()
                .add_addresses(&contacts);
        }
        // Nothing says which of the two is the newer, so both are dialled.
        contacts.extend(card::contacts_of(far, &shared.local));
        channel.interest.former = channel
            .connection_mut()
            .paths_mut()
            .forget_modules()
            .map(Box::new);
    }
    if is_unmet {
        let paths = channel.connection_mut().paths_mut();
        paths.add_contacts(contacts, &shared.local);
        if paths.is_engaged() || shared.introductions.schedule.is_unmet(channel.peer()) {
            channel.engage(true, shared);
        }
    }
}
