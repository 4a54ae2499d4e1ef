//! Decides when to look at the host's ports.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use bml_host::log_later;
use btl_core::FaultKind;

use super::ports::Ports;
use crate::discovery::{DISCOVERY, Discovery, PortNews};
use crate::peers::Peers;
use crate::route::module_list::ModuleState;
use crate::shared::Shared;
use crate::time::{Time, earliest};
use crate::transports::Transports;

/// Notices come in bursts, as an interface is made, named, addressed and brought up.
const SETTLING: Duration = Duration::from_millis(10);
/// The least time between two surveys. It doubles with each that follows the same notice.
const PAUSE: Duration = Duration::from_millis(100);
/// A device gets its files and addresses some time after its notice, and with no further one.
const SURVEYS: u32 = 5;
/// While a port cannot be opened, there are this many.
const MOST_SURVEYS: u32 = 9;
/// After those, a module that has failed is tried this often. An adapter can recover without a notice.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Surveyor {
    discovery: Option<Box<dyn Discovery>>,
    due: Option<Time>,
    last: Time,
    /// Since the last notice.
    surveys: u32,
    /// The components that the application has suspended.
    suspended: Vec<String>,
    /// A notice has come since the start.
    has_heard: bool,
    has_warned: bool,
    /// When a module last failed, and how long it was left shut.
    failure: Option<(Time, Duration)>,
    /// Failed modules stay shut until then, unless a notice comes.
    shut_until: Option<Time>,
}

impl Surveyor {
    pub fn start(
        &mut self,
        mut discovery: Box<dyn Discovery>,
        shared: &Shared,
    ) -> std::io::Result<()> {
        for descriptor in discovery.descriptors() {
            shared.environment.watch(DISCOVERY, descriptor)?;
        }
        self.due = discovery.take_news().then_some(Time::ZERO);
        self.discovery = Some(discovery);
        Ok(())
    }

    pub fn stop(&mut self, shared: &Shared) {
        self.descriptors()
            .for_each(|(_, it)| shared.environment.unwatch(it));
        *self = Self::default();
    }

    pub fn descriptors(&self) -> impl Iterator<Item = (u8, BorrowedFd<'_>)> {
        let descriptors = self.discovery.iter().flat_map(|it| it.descriptors());
        descriptors.map(|it| (DISCOVERY, it))
    }

    pub fn suspend(&mut self, component: &str) {
        self.suspended.retain(|it| it != component);
        self.suspended.push(component.to_owned());
    }

    pub fn resume(&mut self, component: &str, now: Time) {
        self.suspended.retain(|it| it != component);
        self.schedule(now);
    }

    fn schedule(&mut self, now: Time) {
        let at = (now + SETTLING).max(self.last + PAUSE);
        self.due = earliest([self.due, Some(at)]).filter(|_| self.discovery.is_some());
        (self.surveys, self.shut_until) = (0, None);
    }

    /// A module that fails again and again is left shut for longer each time.
    pub fn take_news(&mut self, shared: &mut Shared) {
        let (Some(news), mut at) = (shared.port_news.take(), shared.now) else {
            return;
        };
        if news == PortNews::ModuleFailed {
            let recent = self
                .failure
                .filter(|(last, _)| at < *last + 2 * LONGEST_PAUSE);
            let pause = recent.map_or(PAUSE, |(_, pause)| LONGEST_PAUSE.min(2 * pause));
            self.failure = Some((at, pause));
            at += pause;
        }
        self.has_heard = true;
        self.schedule(at);
        self.shut_until = (news == PortNews::ModuleFailed).then_some(at);
    }

    /// Has a survey made no later than `at`.
    pub fn survey_by(&mut self, at: Option<Time>) {
        self.due = earliest([self.due, at]);
    }

    /// Whether anything has happened to the host's ports. The first surveys need no notice.
    pub fn has_heard(&self) -> bool {
        self.has_heard
    }

    pub fn poll_timeout(&self) -> Option<Time> {
        self.due
    }

    /// Whether it is time for a survey. `readable` is as for a full poll.
    pub fn poll(&mut self, readable: u32, now: Time) -> bool {
        if readable & 1 << DISCOVERY != 0
            && self.discovery.as_mut().is_some_and(|it| it.take_news())
        {
            self.has_heard = true;
            self.schedule(now);
        }
        self.due.take_if(|due| *due <= now).is_some()
    }

    /// Makes the modules match the ports.
    pub fn survey(&mut self, peers: &mut Peers, transports: &mut Transports, shared: &mut Shared) {
        let Some(discovery) = self.discovery.as_deref_mut() else {
            return;
        };
        if self.shut_until.take_if(|it| *it <= shared.now).is_some() {
            self.surveys = 0;
        }
        let (mut failure, reopens) = (None, self.shut_until.is_none());
        for component in discovery.components() {
            if self.suspended.iter().any(|it| it == component)
                || shared.names.has_dropped(component)
            {
                continue;
            }
            let outcome =
                Ports::new(component, peers, transports, shared).follow(discovery, reopens);
            failure = failure.or(outcome.err().map(|fault| (component, fault)));
        }
        (self.last, self.surveys) = (peers.now(shared), self.surveys + 1);
        if self.surveys
            < if failure.is_some() {
                MOST_SURVEYS
            } else {
                SURVEYS
            }
        {
            self.due = Some(self.last + PAUSE * (1 << (self.surveys - 1)));
        } else if let Some((component, fault)) = failure {
            let mut modules = shared.local.modules.iter();
            let is_lost = modules.any(|it| matches!(it.state, ModuleState::Lost(_)));
            self.due = is_lost.then_some(self.last + LONGEST_PAUSE);
            let own = shared.names.own_prefix();
            // The fault begins with the port's name.
            let text = format!("{component}:{fault}");
            let is_drained =
                (shared.drains.labels()).any(|it| text.starts_with(&format!("{it}: ")));
            match fault.kind() == FaultKind::Absent
                || is_drained
                || std::mem::replace(&mut self.has_warned, true)
            {
                true => log_later!(
                    DEBUG,
                    "{own}{component} cannot use a port that has changed: {fault}"
                ),
                false => log_later!(
                    WARN,
                    "{own}{component} cannot use a port that has changed: {fault}"
                ),
            }
        }
        self.survey_by(self.shut_until);
    }
}
