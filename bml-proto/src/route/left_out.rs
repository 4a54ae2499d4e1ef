//! Names what there was no room for, in an error about reaching a peer. Each text is empty, or
//! begins with a semicolon.

use super::module_list::{ModuleDescriptor, ModuleList};

pub(crate) const REMEDY: &str = "name the networks that join the hosts in btl_tcp_if_include";
const MOST_NAMES: usize = 8;

/// The first few of some names.
pub(crate) fn some_of(names: impl Iterator<Item = String>) -> String {
    let mut names: Vec<_> = names.collect();
    if let Some(more @ 1..) = names.len().checked_sub(MOST_NAMES) {
        names.splice(MOST_NAMES.., [format!("and {more} more")]);
    }
    names.join(", ")
}

/// What the components of two named ends did not listen on.
pub(crate) fn by_ends(ends: [(&str, &ModuleList); 2]) -> String {
    let text: String = (ends.into_iter())
        .filter(|(_, modules)| modules.left_out().next().is_some())
        .map(|(name, modules)| {
            let notes = some_of(modules.left_out().map(str::to_owned));
            format!("; {name} had no room for {notes}")
        })
        .collect();
    if text.is_empty() {
        text
    } else {
        format!("{text}; {REMEDY}")
    }
}

/// The peer's modules for which a full route has no rail.
pub(crate) fn by_route(far: &ModuleList, has_rail: impl Fn(u8) -> bool) -> String {
    let spare = far
        .usable()
        .filter(|(id, it)| !it.info.host_only && !has_rail(*id));
    match some_of(spare.map(|(_, it)| it).map(ModuleDescriptor::label)) {
        names if names.is_empty() => names,
        names => format!("; the pair had no room for a rail to its {names}; {REMEDY}"),
    }
}
