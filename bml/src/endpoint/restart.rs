//! Letting go of a transport's devices, for a checkpoint or an adapter restart.

use btl_core::Component;

use super::open::Opener;
use crate::runtime::{Interest, Runtime, after, wait};
use crate::{Error, ErrorKind, Result};

pub(super) fn suspend(runtime: &Runtime, opener: &Opener, transport: &str) -> Result<()> {
    let name = component(transport)?.name();
    let mut worker = runtime.enter()?;
    let deadline = after(worker.settings().close_timeout);
    let peers = worker.begin_suspend(name)?;
    let mut untold: Vec<_> = peers.into_iter().map(|peer| (peer, None)).collect();
    wait(&mut worker, Interest::Anything, deadline, |worker| {
        untold.retain_mut(|(peer, mark)| !worker.is_up_to_date(*peer, mark));
        untold.is_empty().then_some(())
    });
    let released = worker.finish_suspend(name);
    worker.follow_up();
    drop(worker);
    released.map_err(|fault| {
        let after = resume(runtime, opener, name).map_or_else(
            |error| error.to_string(),
            |()| "it is in use again".to_owned(),
        );
        Error::new(
            ErrorKind::Transport,
            format_args!("{name} could not be suspended: {fault}; {after}"),
        )
    })
}

pub(super) fn resume(runtime: &Runtime, opener: &Opener, transport: &str) -> Result<()> {
    let component = component(transport)?;
    let name = component.name();
    let previous = runtime.inspect()?.resumable(name);
    let opened = match previous.is_empty() {
        true => Ok(Vec::new()),
        false => opener.open(component, &previous),
    };
    let (modules, declined) =
        opened.map_or_else(|fault| (Vec::new(), Err(fault)), |it| (it, Ok(())));
    let mut worker = runtime.enter()?;
    // The suspension ends in any case, so that ports are opened as they return.
    let resumed = declined.and(worker.resume(name, modules));
    worker.follow_up();
    resumed.map_err(|fault| {
        Error::new(
            ErrorKind::Transport,
            format_args!("{name} could not be resumed: {fault}"),
        )
    })
}

fn component(name: &str) -> Result<&'static dyn Component> {
    let all = btl_core::components();
    all.iter()
        .copied()
        .find(|component| component.name() == name)
        .ok_or_else(|| {
            let names: Vec<_> = all.iter().map(|component| component.name()).collect();
            Error::new(
                ErrorKind::InvalidArgument,
                format_args!(
                    "there is no transport {name:?}; choose from {}",
                    names.join(", ")
                ),
            )
        })
}
