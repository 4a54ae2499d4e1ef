//! Letting go of a transport's devices, for a checkpoint or an adapter restart.

use std::time::Instant;

use btl_core::Component;

use super::Endpoint;
use crate::{Error, ErrorKind, Result};

impl Endpoint {
    /// Drains a transport and releases all its device resources. Traffic goes on over the others.
    /// If there is none, sends queue until [`resume`](Self::resume), for up to `bml_peer_timeout`.
    /// Memory from [`alloc_mem`](Self::alloc_mem) keeps its contents.
    ///
    /// # Errors
    /// [`ErrorKind::Transport`] if a device would not let go. The transport is then opened again,
    /// and the endpoint works as before.
    pub fn suspend(&self, transport: &str) -> Result<()> {
        let name = component(transport)?.name();
        let mut state = self.driver.enter()?;
        let deadline = Instant::now() + state.engine.settings().close_timeout;
        let mut untold: Vec<_> = state
            .engine
            .begin_suspend(name)?
            .into_iter()
            .map(|peer| (peer, None))
            .collect();
        self.driver.wait(&mut state, Some(deadline), |engine| {
            untold.retain_mut(|(peer, mark)| !engine.is_up_to_date(*peer, mark));
            untold.is_empty().then_some(())
        });
        let released = state.engine.finish_suspend(name);
        self.driver.follow_up(&mut state);
        drop(state);
        released.map_err(|fault| {
            let after = self.resume(name).map_or_else(
                |error| error.to_string(),
                |()| "it is in use again".to_owned(),
            );
            Error::new(
                ErrorKind::Transport,
                format_args!("{name} could not be suspended: {fault}; {after}"),
            )
        })
    }

    /// Opens a transport's modules again, after [`suspend`](Self::suspend) or the loss of a
    /// device, and tells the peers, which return to it.
    ///
    /// # Errors
    /// [`ErrorKind::Transport`] if a module did not come back, or if the only transport could not
    /// take its old port. The call can be repeated.
    pub fn resume(&self, transport: &str) -> Result<()> {
        let component = component(transport)?;
        let name = component.name();
        let previous = self.driver.lock()?.engine.resumable(name);
        if previous.is_empty() {
            return Ok(());
        }
        let modules = self.opener.open(component, &previous);
        let mut state = self.driver.enter()?;
        let resumed = modules.and_then(|modules| state.engine.resume(name, modules));
        self.driver.follow_up(&mut state);
        resumed.map_err(|fault| {
            Error::new(
                ErrorKind::Transport,
                format_args!("{name} could not be resumed: {fault}"),
            )
        })
    }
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
