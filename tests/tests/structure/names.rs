//! Follows a path through imports and re-exports to the module that defines what it names.

use crate::source::{Crate, ModuleId, ROOT};

#[derive(Clone, Copy)]
enum Meaning {
    Module(ModuleId),
    ItemIn(ModuleId),
    OtherCrate,
}

/// The module that defines the item at `path`. `None` if it is a module, or not of this crate.
pub fn home(krate: &Crate, from: ModuleId, path: &[String]) -> Option<ModuleId> {
    let open = Vec::new();
    match (Resolver { krate, open }).path(from, path, false)? {
        Meaning::ItemIn(module) => Some(module),
        Meaning::Module(_) | Meaning::OtherCrate => None,
    }
}

struct Resolver<'a> {
    krate: &'a Crate,
    /// The look-ups under way, since imports may lead back to themselves.
    open: Vec<(ModuleId, &'a str)>,
}

impl<'a> Resolver<'a> {
    /// A function and a module may share a name, so `as_prefix` says that `::` follows.
    fn path(&mut self, from: ModuleId, path: &'a [String], as_prefix: bool) -> Option<Meaning> {
        let mut meaning = Meaning::Module(from);
        for (index, segment) in path.iter().enumerate() {
            let Meaning::Module(module) = meaning else {
                break;
            };
            meaning = match segment.as_str() {
                "crate" => Meaning::Module(ROOT),
                "self" => meaning,
                "super" => Meaning::Module(self.krate.modules[module].parent?),
                name => match self.name(module, name, as_prefix || index + 1 < path.len()) {
                    Some(meaning) => meaning,
                    None if index == 0 => return None,
                    // It compiles, so a macro there defines it.
                    None => Meaning::ItemIn(module),
                },
            };
        }
        Some(meaning)
    }

    fn name(&mut self, id: ModuleId, name: &'a str, as_prefix: bool) -> Option<Meaning> {
        let module = &self.krate.modules[id];
        let child = module.children.get(name).copied().map(Meaning::Module);
        if as_prefix && child.is_some() {
            return child;
        }
        // Only a type comes before `::`, so `fs::read` does not mean a function `fs`.
        let may_be_item = !as_prefix || name.starts_with(char::is_uppercase);
        if may_be_item && let Some(&home) = module.items.get(name) {
            return Some(Meaning::ItemIn(home));
        }
        if self.open.contains(&(id, name)) {
            return None;
        }
        self.open.push((id, name));
        let meaning = (self.imported(id, name, as_prefix).or(child))
            .or_else(|| self.globbed(id, name, as_prefix));
        self.open.pop();
        meaning
    }

    fn imported(&mut self, id: ModuleId, name: &str, as_prefix: bool) -> Option<Meaning> {
        let mut imports = self.krate.modules[id].imports.iter();
        let import = imports.find(|it| it.name.as_deref() == Some(name))?;
        let meaning = self.path(id, &import.path.segments, as_prefix);
        Some(meaning.unwrap_or(Meaning::OtherCrate))
    }

    fn globbed(&mut self, id: ModuleId, name: &'a str, as_prefix: bool) -> Option<Meaning> {
        let imports = self.krate.modules[id].imports.iter();
        imports.filter(|it| it.name.is_none()).find_map(|glob| {
            match self.path(id, &glob.path.segments, true)? {
                Meaning::Module(source) => self.name(source, name, as_prefix),
                Meaning::ItemIn(_) | Meaning::OtherCrate => None,
            }
        })
    }
}
