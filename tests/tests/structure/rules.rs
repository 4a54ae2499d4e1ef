//! The rules. Each returns one message for each place that breaks it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::names::home;
use crate::source::{Crate, Mention, ROOT};

const IO_FREE_MODULES: [&str; 4] = ["connection", "matching", "path", "protocol"];
const IO_NAMES: [&str; 4] = ["Instant", "Module", "SystemTime", "tracing"];

/// For each file, the files that it imports, and the first path that does so.
type Graph<'a> = BTreeMap<&'a Path, BTreeMap<&'a Path, &'a Mention>>;

fn import_graph(krate: &Crate) -> Graph<'_> {
    let mut graph = Graph::new();
    for (id, module) in krate.modules.iter().enumerate() {
        let imports = module.imports.iter().map(|it| (&it.path, it.is_reexport));
        let mentions = (module.mentions.iter())
            .filter(|it| !matches!(&it.segments[..], [name] if module.variables.contains(name)))
            .map(|it| (it, false));
        for (mention, is_reexport) in imports.chain(mentions) {
            let Some(target) = home(krate, id, &mention.segments) else {
                continue;
            };
            let file = &krate.modules[target].file;
            let reexports_child = is_reexport && krate.ancestors(target).any(|it| it == id);
            let tests_parent = module.is_test_file && module.parent == Some(target);
            if *file != module.file && !reexports_child && !tests_parent {
                let edges = graph.entry(&module.file).or_default();
                edges.entry(file).or_insert(mention);
            }
        }
    }
    graph
}

fn reachable<'a>(graph: &Graph<'a>, from: &'a Path) -> BTreeSet<&'a Path> {
    let mut seen = BTreeSet::new();
    let mut pending = vec![from];
    while let Some(file) = pending.pop() {
        let imported = graph.get(file).into_iter().flat_map(BTreeMap::keys);
        pending.extend(imported.filter(|next| seen.insert(**next)));
    }
    seen
}

/// No files import each other in a circle.
pub fn circles(krate: &Crate) -> Vec<String> {
    let graph = import_graph(krate);
    let reach: BTreeMap<_, _> = graph
        .keys()
        .map(|&it| (it, reachable(&graph, it)))
        .collect();
    let circle_through = |file| -> Vec<&Path> {
        let leads_back = |other: &&Path| reach.get(other).is_some_and(|it| it.contains(file));
        reach[file].iter().copied().filter(leads_back).collect()
    };
    let mut circles: BTreeSet<_> = graph.keys().map(circle_through).collect();
    circles.retain(|files| !files.is_empty());
    let describe = |files: Vec<&Path>| {
        let mut text = format!("{} files import each other in a circle:", files.len());
        for from in &files {
            for (to, mention) in graph[from].iter().filter(|(to, _)| files.contains(to)) {
                let (from, to, path) = (from.display(), to.display(), mention.segments.join("::"));
                text += &format!("\n    {from}:{} -> {to} ({path})", mention.line);
            }
        }
        text
    };
    circles.into_iter().map(describe).collect()
}

/// A type's methods are in the file that defines it.
pub fn stray_impls(krate: &Crate) -> Vec<String> {
    let mut faults = Vec::new();
    for (id, module) in krate.modules.iter().enumerate() {
        for Mention { segments, line } in &module.inherent_impls {
            let file = &krate.modules[home(krate, id, segments).unwrap_or(id)].file;
            if *file != module.file {
                let (here, there) = (module.file.display(), file.display());
                let name = segments.join("::");
                faults.push(format!("{here}:{line}: `impl {name}` belongs in {there}"));
            }
        }
    }
    faults
}

/// The protocol's state machines name no transport, clock or logger.
pub fn io_in_protocols(krate: &Crate) -> Vec<String> {
    let is_io_free = |id: usize| {
        let module = &krate.modules[id];
        module.parent == Some(ROOT) && IO_FREE_MODULES.contains(&module.name.as_str())
    };
    let mut faults = Vec::new();
    for (id, module) in krate.modules.iter().enumerate() {
        if !krate.ancestors(id).any(is_io_free) {
            continue;
        }
        let imports = module.imports.iter().map(|it| &it.path);
        for Mention { segments, line } in imports.chain(&module.mentions) {
            if let Some(name) = segments.iter().find(|it| IO_NAMES.contains(&it.as_str())) {
                let file = module.file.display();
                faults.push(format!("{file}:{line}: protocol code names `{name}`"));
            }
        }
    }
    faults
}
