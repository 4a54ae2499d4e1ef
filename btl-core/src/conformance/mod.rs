//! One suite that holds every transport to the contract.
//!
//! ```no_run
//! # fn test(my_transport: &dyn btl_core::Component) {
//! btl_core::conformance::run(my_transport, &mca_params::Params::default());
//! # }
//! ```

mod check;
mod connections;
mod frames;
mod inbox;
mod injected;
mod kept;
mod reads;
mod sample;
mod short;
mod waiting;
mod world;

use std::sync::{Mutex, PoisonError};

use mca_params::Params;

use crate::Component;
use world::{World, open_descriptors};

/// Drives modules of a registered component through each promise of the contract, naming the
/// checks on standard error as they start.
///
/// The modules are the first that the component offers to a
/// [local job](crate::OpenContext::local_job), wrapped as `bml_inject` in `params` says. The
/// suite counts the process's descriptors, so give it a test program in which nothing else opens
/// any. Calls from several threads take turns.
///
/// # Panics
/// At the first broken promise.
pub fn run(component: &dyn Component, params: &Params) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);

    let checks = [
        connections::CHECKS,
        frames::CHECKS,
        kept::CHECKS,
        short::CHECKS,
        waiting::CHECKS,
        reads::CHECKS,
        injected::CHECKS,
    ];
    // Counted after the first check, since a library may keep what it opens on first use.
    let mut baseline = None;
    for (name, check) in checks.concat() {
        eprintln!("{}: {name}", component.name());
        let mut world = World::new(component, params);
        check(&mut world);
        world.finalize();
        let open = open_descriptors();
        let leaked = open.saturating_sub(*baseline.get_or_insert(open));
        assert_eq!(leaked, 0, "descriptors outlived their modules");
    }
}
