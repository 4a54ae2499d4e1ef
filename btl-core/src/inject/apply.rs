//! Applies the injections to modules as they are opened.

use super::entry::{INIT, injected};
use super::injections::Injections;
use super::schedule::Schedule;
use super::wrapper::Faulty;
use crate::{Component, Fault, Module, OpenContext, PortInfo};

/// Opens a component, leaves out the modules whose `init` fails under the context's injections, and
/// wraps the rest.
///
/// # Errors
/// The component declined, or `init` failed for all its modules.
pub fn open(
    component: &dyn Component,
    context: &OpenContext<'_>,
) -> Result<Vec<Box<dyn Module>>, Fault> {
    let (name, faults) = (component.name(), &context.faults);
    // No module has an empty name, so this finds the entries for the whole component.
    if faults.fires(name, "", INIT) {
        return Err(injected(INIT));
    }
    let mut modules = component.open(context)?;
    let opened = modules.len();
    modules.retain(|module| !faults.fires(name, &module.info().name, INIT));
    if modules.is_empty() && opened > 0 {
        return Err(injected(INIT));
    }
    let wrapped = modules.into_iter().map(|module| wrap(faults, name, module));
    Ok(wrapped.collect())
}

/// The same for one port, after start-up.
///
/// # Errors
/// It could not be opened, or its `init` failed.
pub fn open_port(
    component: &dyn Component,
    context: &OpenContext<'_>,
    port: &PortInfo,
) -> Result<Box<dyn Module>, Fault> {
    let (name, faults) = (component.name(), &context.faults);
    match faults.fires(name, &port.name, INIT) {
        true => Err(injected(INIT)),
        false => Ok(wrap(faults, name, component.open_port(context, port)?)),
    }
}

/// Puts the module inside one that acts out the entries for the points that every transport has,
/// or returns it as it is if there are none.
pub fn wrap(faults: &Injections, component: &str, module: Box<dyn Module>) -> Box<dyn Module> {
    match Schedule::new(faults, component, &module.info().name) {
        Some(schedule) => Box::new(Faulty::new(module, schedule)),
        None => module,
    }
}
