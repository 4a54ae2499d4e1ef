//! Events for the application, and lines for the log.
//!
//! Many ranks see one fault, and only one should warn of it: the others log it as information. No
//! message is sent to settle which, since a warning about the network must not depend on it.

use std::net::IpAddr;
use std::time::Duration;

use bml_host::log::Fields;
use bml_host::log_fields;
use btl_core::Fault;
use rustc_hash::FxHashMap;

use crate::address_book::AddressBook;
use crate::environment::{Environment, LogLease, SAME_FAULT};
use crate::error::{Error, ErrorKind};
use crate::event_log::EventLog;
use crate::message::Peer;
use crate::path::{Cause, PathChange, Sickness};
use crate::route::module_list::{ModuleDescriptor, ModuleList, Service};
use crate::status::{Event, EventKind};

/// What a line needs besides its subject.
#[derive(Clone, Copy)]
pub(crate) struct Scene<'a> {
    pub names: &'a AddressBook,
    pub local: &'a ModuleList,
    pub environment: &'a dyn Environment,
}

impl Scene<'_> {
    fn label(&self, module: u8) -> String {
        self.local.modules[usize::from(module)].label()
    }

    /// The first process on a host to claim a subject warns for the others there.
    fn claim_warning(&self, subject: &str) -> Option<LogLease> {
        match self.names.neighbours() {
            Some(job) => self.environment.claim_warning(&format!("{job} {subject}")),
            None => Some(LogLease::new()),
        }
    }
}

/// A condition that only the user can mend, and that is warned of once.
pub(crate) enum Advice<'a> {
    /// This module has no descriptor for a dial, which is retried like any other.
    Shortage(u8, &'a Fault),
    /// Closing waits for the peer, for up to this long.
    Lingering(Duration),
    /// A blocking send, of this length and tag, waits for its receive.
    Blocked(usize, u64),
}

/// A path that keeps failing is warned of again only so often within [`SAME_FAULT`].
const MOST_REPEATS: u32 = 2;

struct Warning {
    peer: u32,
    at: Duration,
    repeats: u32,
    _lease: LogLease,
}

#[derive(Default)]
pub(crate) struct Reporter {
    pub events: EventLog,
    path_warnings: FxHashMap<(u8, EventKind), Warning>,
    peer_warning: Option<LogLease>,
    last_resort_warning: Option<(Duration, LogLease)>,
    advised: [bool; 3],
}

impl Reporter {
    /// `far` is the peer's address on the path.
    pub fn path_changed(
        &mut self,
        (peer, far): (u32, Option<IpAddr>),
        report: PathChange,
        scene: Scene<'_>,
    ) {
        let PathChange {
            kind,
            path: _,
            from,
            to,
            cause,
            is_own_port,
        } = report;
        if let (None, Some(module)) = (&cause, to) {
            // The fault is over, so the next one on the module is news.
            (self.path_warnings).retain(|(failed, _), it| (*failed, it.peer) != (module, peer));
        }
        let event = Event {
            at: scene.environment.now(),
            peer: Peer(peer),
            host: scene.names.hostname(peer).map(str::to_owned),
            kind,
            from: from.map(|module| scene.label(module)),
            to: to.map(|module| scene.label(module)),
            cause: (cause.as_ref()).map_or("it passed its probes".to_owned(), Cause::to_string),
        };
        let pair = scene.names.pair_name_without_address(peer);
        let fields = Fields {
            rail: (event.from.clone().filter(|_| cause.is_some())).or(event.to.clone()),
            address: far,
            cause: Some(event.cause.clone()),
            ..about(peer, kind.as_str(), scene.names)
        };
        let fault = from.zip(cause);
        let far = far.map_or(String::new(), |far| format!(" (its far end is {far})"));
        match fault.filter(|(module, cause)| self.warns_of_path(*module, cause, &event, scene)) {
            Some((module, _)) if scene.local.modules[usize::from(module)].info.host_only => {
                log_fields!(WARN, fields, "{pair}: {event}");
            }
            Some((_, Cause::Sick(_) | Cause::SickThere)) => {
                log_fields!(
                    WARN,
                    fields,
                    "{pair}: {event}; check that link's speed, cable and error counts{far}"
                );
            }
            Some(_) if is_own_port => log_fields!(
                WARN,
                fields,
                "{pair}: {event}; check that link's cable and switch port{far}"
            ),
            Some(_) => log_fields!(
                WARN,
                fields,
                "{pair}: {event}; check that link and its firewall{far}"
            ),
            None => log_fields!(INFO, fields, "{pair}: {event}"),
        }
        self.events.push(event);
    }

    /// Only one side of a pair warns: the one that saw the error, or else the lower rank. If a module
    /// loses several peers at once, only the first is warned of.
    fn warns_of_path(
        &mut self,
        module: u8,
        cause: &Cause,
        event: &Event,
        scene: Scene<'_>,
    ) -> bool {
        let peer = event.peer.0;
        let speaks = match cause {
            Cause::Suspended | Cause::Shut(_) => false,
            // A longer way is no fault.
            Cause::Sick(Sickness::Distant(_)) | Cause::DistantThere => false,
            Cause::BrokenThere | Cause::SickThere => !scene.names.shares_log_with(peer),
            Cause::Silent | Cause::SilentThere => scene.names.speaks_for_pair(peer),
            _ => true,
        };
        if !speaks {
            return false;
        }
        let key = (module, event.kind);
        match self.path_warnings.get_mut(&key) {
            Some(first) if event.at < first.at + SAME_FAULT => {
                first.repeats = first.repeats.saturating_add(u32::from(first.peer == peer));
                return first.peer == peer && first.repeats <= MOST_REPEATS;
            }
            _ => drop(self.path_warnings.remove(&key)),
        }
        let subject = format!("{} {}", scene.label(module), event.kind.as_str());
        let warning = scene.claim_warning(&subject).map(|lease| Warning {
            peer,
            at: event.at,
            repeats: 0,
            _lease: lease,
        });
        warning
            .map(|it| self.path_warnings.insert(key, it))
            .is_some()
    }

    /// A drained path carries the peer's traffic, so whoever drained it must leave it alone.
    pub fn last_resort(
        &mut self,
        peer: u32,
        module: u8,
        far: Option<&ModuleDescriptor>,
        scene: Scene<'_>,
    ) {
        let (ours, now) = (
            &scene.local.modules[usize::from(module)],
            scene.environment.now(),
        );
        let whose = match far.filter(|_| ours.service != Service::Drained) {
            Some(far) => format!("the peer's {}", far.label()),
            None => ours.label(),
        };
        let line = format!(
            "{}: {whose} is drained, but carries traffic as a last resort, since no other rail \
             works; do not take it down until another is repaired",
            scene.names.pair_name(peer)
        );
        let fields = Fields {
            rail: Some(ours.label()),
            cause: Some("no other rail works".to_owned()),
            ..about(peer, "last_resort", scene.names)
        };
        self.last_resort_warning
            .take_if(|(at, _)| now >= *at + SAME_FAULT);
        let is_first = self.last_resort_warning.is_none();
        match is_first
            .then(|| scene.claim_warning("last resort"))
            .flatten()
        {
            Some(lease) => {
                self.last_resort_warning = Some((now, lease));
                log_fields!(WARN, fields, "{line}");
            }
            None => log_fields!(INFO, fields, "{line}"),
        }
    }

    /// `expected` says that a call will return the error, or that it shows no fault.
    pub fn peer_ended(&mut self, peer: u32, error: &Error, expected: bool, scene: Scene<'_>) {
        let (own, closed) = (
            scene.names.own_prefix(),
            error.kind() == ErrorKind::PeerClosed,
        );
        let kind = match closed {
            true => EventKind::PeerClosed,
            false => EventKind::PeerFailed,
        };
        let fields = Fields {
            cause: Some(error.to_string()),
            ..about(peer, kind.as_str(), scene.names)
        };
        if closed {
            log_fields!(DEBUG, fields, "{own}{error}");
        } else if expected || !self.warns_of_peer(scene) {
            log_fields!(INFO, fields, "{own}{error}");
        } else {
            log_fields!(WARN, fields, "{own}{error}");
        }
        self.events.push(Event {
            at: scene.environment.now(),
            peer: Peer(peer),
            host: scene.names.hostname(peer).map(str::to_owned),
            kind,
            from: None,
            to: None,
            cause: error.to_string(),
        });
    }

    fn warns_of_peer(&mut self, scene: Scene<'_>) -> bool {
        // Our own lease would stand in the way of the next.
        self.peer_warning = None;
        self.peer_warning = scene.claim_warning("peer");
        self.peer_warning.is_some()
    }

    pub fn advise(&mut self, peer: u32, advice: &Advice<'_>, scene: Scene<'_>) {
        let (index, kind) = match advice {
            Advice::Shortage(..) => (0, "no_descriptor"),
            Advice::Lingering(_) => (1, "slow_close"),
            Advice::Blocked(..) => (2, "blocked_send"),
        };
        if std::mem::replace(&mut self.advised[index], true) {
            return;
        }
        let (pair, fields) = (scene.names.pair_name(peer), about(peer, kind, scene.names));
        match *advice {
            Advice::Shortage(module, fault) => log_fields!(
                WARN,
                Fields {
                    rail: Some(scene.label(module)),
                    cause: Some(fault.to_string()),
                    ..fields
                },
                "{pair}: {} cannot connect, and will keep trying: {fault}",
                scene.label(module)
            ),
            Advice::Lingering(time) => log_fields!(
                WARN,
                fields,
                "{pair}: closing waits for it to take the messages that it was sent, for up to \
                 {time:?} (bml_peer_timeout); set bml_close_timeout to wait less"
            ),
            Advice::Blocked(len, tag) => log_fields!(
                WARN,
                fields,
                "{pair}: a send of {len} bytes with tag {tag} still waits for its receive; if that \
                 process is sending too, neither can go on: post the receive first, or use isend"
            ),
        }
    }
}

fn about(peer: u32, kind: &'static str, names: &AddressBook) -> Fields {
    Fields {
        kind,
        peer: Some(peer),
        rank: names.rank(peer),
        host: names.hostname(peer).map(str::to_owned),
        ..Fields::default()
    }
}

/// The fields of a line about one of our modules, and no one peer.
pub(crate) fn about_module(kind: &'static str, label: String, cause: impl ToString) -> Fields {
    Fields {
        kind,
        rail: Some(label),
        cause: Some(cause.to_string()),
        ..Fields::default()
    }
}

/// The peer's budget for unexpected messages holds our sends up.
pub(crate) fn backpressure(peer: u32, names: &AddressBook) {
    log_fields!(
        WARN,
        about(peer, "backpressure", names),
        "{}: too many messages wait there for a receive, so further sends wait here; have it \
         receive them, or raise its bml_unexpected_messages if that is set, and else its \
         bml_unexpected_budget",
        names.pair_name(peer)
    );
}
