//! What both ends' modules mean for a peer's paths.
//!
//! Each end plans from the newest two lists that it has. The lists only move forward, so the plans
//! are the same once the news has arrived, in whatever order it came.

use crate::path::Plan;
use crate::route::module_list::ModuleList;
use crate::route::pairing;
use crate::shared::Shared;
use crate::wire::Malformed;

/// The peer's modules, if they are newer than those `known`.
pub(super) fn read_news(
    bytes: &[u8],
    known: Option<&ModuleList>,
) -> Result<Option<ModuleList>, Malformed> {
    let far = ModuleList::decode(bytes).map_err(|_| Malformed::Modules)?;
    match known {
        Some(known) if far.revision <= known.revision => Ok(None),
        Some(known) if far.modules.len() < known.modules.len() => Err(Malformed::Modules),
        _ => Ok(Some(far)),
    }
}

/// The paths between our modules and a peer's.
pub(super) fn plan(peer: u32, far: ModuleList, shared: &Shared) -> Plan {
    let local = &shared.local;
    let rails = match (shared.names.job_of(peer), shared.names.id(peer)) {
        (Some(job), _) => job.replan(local, peer, &far),
        (None, Some(id)) => pairing::plan((shared.id, local), (id, &far)),
        (None, None) => Vec::new(),
    };
    Plan::new(rails, local, far)
}
