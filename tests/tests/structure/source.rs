//! Reads a crate's modules: what each defines, imports and mentions.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use proc_macro2::{Ident, TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Item, UseTree};

pub type ModuleId = usize;
pub const ROOT: ModuleId = 0;

/// Gives the text of a file, if it exists.
pub type Reader<'a> = &'a dyn Fn(&Path) -> Option<String>;

/// A path as it was written, such as `super::wire::Frame`.
#[derive(Clone)]
pub struct Mention {
    pub segments: Vec<String>,
    pub line: usize,
}

impl Mention {
    fn new<'a>(idents: impl IntoIterator<Item = &'a Ident>) -> Self {
        let idents: Vec<_> = idents.into_iter().collect();
        Self {
            segments: idents.iter().map(ToString::to_string).collect(),
            line: idents.last().map_or(0, |last| last.span().start().line),
        }
    }

    fn of(path: &syn::Path) -> Self {
        Self::new(path.segments.iter().map(|segment| &segment.ident))
    }
}

pub struct Import {
    /// `None` for a glob.
    pub name: Option<String>,
    pub path: Mention,
    pub is_reexport: bool,
}

#[derive(Default)]
pub struct Module {
    pub name: String,
    pub file: PathBuf,
    pub parent: Option<ModuleId>,
    pub is_test_file: bool,
    pub children: BTreeMap<String, ModuleId>,
    /// Each with the module that defines it, which is another only for an exported macro.
    pub items: BTreeMap<String, ModuleId>,
    pub imports: Vec<Import>,
    pub mentions: Vec<Mention>,
    pub variables: Vec<String>,
    pub inherent_impls: Vec<Mention>,
}

pub struct Crate {
    pub modules: Vec<Module>,
}

impl Crate {
    pub fn load(root: &Path, read: Reader) -> Self {
        let mut loader = Loader {
            modules: vec![Module::default()],
            current: ROOT,
            directory: root.parent().unwrap().into(),
            read,
        };
        loader.load_file(&[root.into()]);
        let modules = loader.modules;
        Self { modules }
    }

    /// The module itself, then its parent, and so on up to the root.
    pub fn ancestors(&self, id: ModuleId) -> impl Iterator<Item = ModuleId> {
        std::iter::successors(Some(id), |&id| self.modules[id].parent)
    }
}

struct Loader<'a> {
    modules: Vec<Module>,
    current: ModuleId,
    /// Where the children of the current module are.
    directory: PathBuf,
    read: Reader<'a>,
}

impl Loader<'_> {
    fn module(&mut self) -> &mut Module {
        &mut self.modules[self.current]
    }

    fn load_file(&mut self, candidates: &[PathBuf]) {
        let (file, text) = (candidates.iter())
            .find_map(|file| Some((file, (self.read)(file)?)))
            .unwrap_or_else(|| panic!("none of {candidates:?} can be read"));
        let syntax = syn::parse_file(&text).unwrap_or_else(|error| panic!("{file:?}: {error}"));
        self.module().file = file.clone();
        self.visit_file(&syntax);
    }

    fn import(&mut self, tree: &UseTree, mut path: Vec<Ident>, is_reexport: bool) {
        let (last, rename) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.clone());
                return self.import(&step.tree, path, is_reexport);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.import(tree, path.clone(), is_reexport);
                }
                return;
            }
            UseTree::Name(it) => (Some(&it.ident), None),
            UseTree::Rename(it) => (Some(&it.ident), Some(&it.rename)),
            UseTree::Glob(_) => (None, None),
        };
        path.extend(last.filter(|last| *last != "self").cloned());
        self.module().imports.push(Import {
            name: last.and(rename.or(path.last())).map(ToString::to_string),
            path: Mention::new(&path),
            is_reexport,
        });
    }

    /// Finds the paths in a macro's arguments, which have no syntax tree.
    fn scan(&mut self, tokens: TokenStream) {
        let tokens: Vec<_> = tokens.into_iter().collect();
        let is =
            |token: &TokenTree, mark| matches!(token, TokenTree::Punct(it) if it.as_char() == mark);
        let mut rest = &tokens[..];
        while let [first, after @ ..] = rest {
            rest = after;
            match (first, after) {
                (TokenTree::Group(group), _) => self.scan(group.stream()),
                (dot, [TokenTree::Ident(_field), after @ ..]) if is(dot, '.') => rest = after,
                (TokenTree::Ident(first), _) => {
                    let mut path = vec![first];
                    while let [a, b, TokenTree::Ident(next), after @ ..] = rest
                        && is(a, ':')
                        && is(b, ':')
                    {
                        path.push(next);
                        rest = after;
                    }
                    let is_field =
                        path.len() == 1 && matches!(rest, [a, b, ..] if is(a, ':') && !is(b, ':'));
                    if !is_field {
                        self.module().mentions.push(Mention::new(path));
                    }
                }
                _ => {}
            }
        }
    }
}

fn defined_name(item: &Item) -> Option<&Ident> {
    match item {
        Item::Const(it) => Some(&it.ident),
        Item::Enum(it) => Some(&it.ident),
        Item::Fn(it) => Some(&it.sig.ident),
        Item::Macro(it) => it.ident.as_ref(),
        Item::Static(it) => Some(&it.ident),
        Item::Struct(it) => Some(&it.ident),
        Item::Trait(it) => Some(&it.ident),
        Item::Type(it) => Some(&it.ident),
        Item::Union(it) => Some(&it.ident),
        _ => None,
    }
}

fn is_cfg_test(attribute: &syn::Attribute) -> bool {
    attribute.path().is_ident("cfg") && attribute.parse_args().is_ok_and(|it: Ident| it == "test")
}

impl Visit<'_> for Loader<'_> {
    fn visit_item(&mut self, item: &Item) {
        if let Some(name) = defined_name(item) {
            let here = self.current;
            self.module().items.insert(name.to_string(), here);
            if let Item::Macro(it) = item
                && it.attrs.iter().any(|it| it.path().is_ident("macro_export"))
            {
                self.modules[ROOT].items.insert(name.to_string(), here);
            }
        }
        visit::visit_item(self, item);
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        let (parent, id, name) = (self.current, self.modules.len(), item.ident.to_string());
        self.module().children.insert(name.clone(), id);
        self.directory.push(&name);
        self.modules.push(Module {
            name,
            file: self.modules[parent].file.clone(),
            parent: Some(parent),
            is_test_file: item.content.is_none() && item.attrs.iter().any(is_cfg_test),
            ..Module::default()
        });
        self.current = id;
        match &item.content {
            Some((_, items)) => items.iter().for_each(|item| self.visit_item(item)),
            None => self.load_file(&[
                self.directory.with_extension("rs"),
                self.directory.join("mod.rs"),
            ]),
        }
        self.current = parent;
        self.directory.pop();
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        let is_reexport = !matches!(item.vis, syn::Visibility::Inherited);
        self.import(&item.tree, Vec::new(), is_reexport);
    }

    fn visit_item_impl(&mut self, item: &syn::ItemImpl) {
        if let (None, syn::Type::Path(it)) = (&item.trait_, &*item.self_ty) {
            self.module().inherent_impls.push(Mention::of(&it.path));
        }
        visit::visit_item_impl(self, item);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.module().mentions.push(Mention::of(path));
        visit::visit_path(self, path);
    }

    fn visit_pat_ident(&mut self, pattern: &syn::PatIdent) {
        let name = pattern.ident.to_string();
        if name.starts_with(char::is_lowercase) {
            self.module().variables.push(name);
        }
        visit::visit_pat_ident(self, pattern);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.scan(call.tokens.clone());
    }

    // `pub(in path)` imports nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}
