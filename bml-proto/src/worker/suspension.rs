//! Letting go of a transport's modules, and taking them up again.

use btl_core::{Fault, Module, ModuleInfo};

use super::driver::Driver;
use crate::channel::Channel;
use crate::path::Cause;
use crate::peers::Peers;
use crate::route::module_list::{ModuleDescriptor, ModuleList, ModuleState};
use crate::shared::Shared;
use crate::transports::Transports;
use crate::wire::Handler;

type Borrowed<'a> = (&'a mut Peers, &'a mut Transports, &'a mut Shared);

/// A component's modules that are in the given state.
fn modules_of(
    local: &ModuleList,
    component: &str,
    wanted: impl Fn(&ModuleState) -> bool,
) -> Vec<u8> {
    let descriptor = (0..).zip(&local.modules);
    let chosen = descriptor.filter(|(_, it)| it.component == component && wanted(&it.state));
    chosen.map(|(index, _)| index).collect()
}

/// Announces that a component is about to go, so that peers take its going calmly.
pub(super) fn begin(component: &str, (peers, transports, shared): Borrowed<'_>) {
    Driver::new(peers, transports, shared).activate_on_first_use();
    let is_open = |it: &ModuleState| matches!(it, ModuleState::Up | ModuleState::Away);
    for module in modules_of(&shared.local, component, is_open) {
        Driver::new(peers, transports, shared).set_state(module, ModuleState::Suspended);
    }
    peers.announce_modules(shared);
}

/// Whether the peer has had that announcement, or cannot be told now. `mark` is the epoch and the
/// frame that follows the announcement, once it has been sent.
pub(super) fn has_been_told(channel: &Channel, mark: &mut Option<(u32, u64)>) -> bool {
    let connection = channel.connection();
    if !connection.has_queued(Handler::Modules) {
        mark.get_or_insert((channel.epoch(), connection.next()));
    }
    let confirmed = |(epoch, end)| epoch != channel.epoch() || connection.acked() >= end;
    channel.route().connected() == 0 || mark.is_some_and(confirmed)
}

/// Releases a suspended component's modules. What they had not delivered is replayed.
pub(super) fn finish(
    component: &str,
    (peers, transports, shared): Borrowed<'_>,
) -> Result<(), Fault> {
    let modules = modules_of(&shared.local, component, |it| *it == ModuleState::Suspended);
    let mut driver = Driver::new(peers, transports, shared);
    let release = |module| driver.remove(module, &Cause::Suspended, true);
    (modules.into_iter().rev().map(release)).fold(Ok(()), Result::and)
}

/// The component's modules that could be opened again.
pub(super) fn resumable(component: &str, transports: &Transports, local: &ModuleList) -> Vec<u8> {
    let is_gone = |it: &ModuleState| matches!(it, ModuleState::Suspended | ModuleState::Lost(_));
    let mut modules = modules_of(local, component, is_gone);
    modules.retain(|module| !transports.is_open(*module));
    modules
}

/// Puts reopened modules back in their places, by name. Those that fail stay as they were.
pub(super) fn resume(
    component: &str,
    mut opened: Vec<Box<dyn Module>>,
    (peers, transports, shared): Borrowed<'_>,
) -> Result<(), Fault> {
    let alone = is_alone(&shared.local, component);
    let (places, mut result) = (resumable(component, transports, &shared.local), Ok(()));
    for index in places
        .into_iter()
        .filter(|_| !shared.shutdown.has_begun())
        .collect::<Vec<_>>()
    {
        let descriptor = &mut shared.local.modules[usize::from(index)];
        let found = opened
            .iter()
            .position(|it| it.info().name == descriptor.info.name);
        // One that came after start-up may well have gone again.
        if found.is_none() && descriptor.since > 0 {
            continue;
        }
        let module = found.map(|at| opened.swap_remove(at));
        let missing = || Fault::failed(format_args!("{} has not come back", descriptor.label()));
        let restored = module.ok_or_else(missing).and_then(|module| {
            let addresses = module.info().addresses.clone();
            check_successor(descriptor, module.info(), alone)?;
            transports.reinstall((index, descriptor.label()), module, &*shared.environment)?;
            descriptor.info.addresses = addresses;
            Ok(())
        });
        if restored.is_ok() {
            let mut driver = Driver::new(peers, transports, shared);
            driver.set_state(index, ModuleState::Up);
            driver.redial(index);
        }
        result = result.and(restored);
    }
    peers.announce_modules(shared);
    result
}

/// Whether no other transport is there to tell peers of a change.
pub(super) fn is_alone(local: &ModuleList, component: &str) -> bool {
    let is_other = |it: &ModuleDescriptor| it.component != component && it.state == ModuleState::Up;
    !local.modules.iter().any(is_other)
}

pub(super) fn check_successor(
    old: &ModuleDescriptor,
    new: &ModuleInfo,
    alone: bool,
) -> Result<(), Fault> {
    let (label, first) = (old.label(), old.info.addresses.first());
    if let Some(address) = first.filter(|it| alone && !new.addresses.contains(it)) {
        return Err(Fault::failed(format_args!(
            "{label} could not listen on {address} again, and no other transport can tell peers of \
             a new address"
        )));
    }
    match new.limits.max_frame < old.info.limits.max_frame {
        true => Err(Fault::failed(format!(
            "{label} came back with smaller frames"
        ))),
        false => Ok(()),
    }
}
