//! The entries of a crate's Rust API, as `public-api` gives them.

use std::collections::HashSet;
use std::fs;

use anyhow::{Context, Result};
use public_api::PublicItem;
use regex_lite::Regex;
use serde_json::Value;

use crate::rustdoc::Docs;

/// It has no listing of its own. What another crate re-exports from it is listed as that crate's.
pub const INTERNAL: &str = "bml-proto";

/// Traits of the compiler's that vary with its version or with private fields. `Send` and `Sync` stay.
const UNLISTED_TRAITS: &str = r"::(Freeze|StructuralPartialEq|\w*Unpin|\w*UnwindSafe) for ";

pub fn list(docs: &Docs, library: &str) -> Result<Vec<String>> {
    let mut items = public_items(docs, library)?;
    items.extend(reexported(docs, library)?);

    // Another crate's type comes with the private module that defines it, which may change freely.
    let others = docs.libraries().filter(|other| *other != library);
    let others = Vec::from_iter(others).join("|").replace('-', "_");
    let private_path = Regex::new(&format!(r"\b({others})::(?:[a-z]\w*::)+"))?;
    let [internal, own] = [INTERNAL, library].map(|name| name.replace('-', "_") + "::");
    let unlisted = Regex::new(UNLISTED_TRAITS)?;

    let mut seen = HashSet::new();
    let lines = items.iter().map(|item| {
        let line = item.to_string();
        (private_path.replace_all(&line, "${1}::")).replace(&internal, &own)
    });
    Ok(lines
        .filter(|line| !unlisted.is_match(line) && seen.insert(line.clone()))
        .collect())
}

/// Without the methods of trait implementations, which the trait already fixes.
fn public_items(docs: &Docs, library: &str) -> Result<Vec<PublicItem>> {
    let api = public_api::Builder::from_rustdoc_json(docs.file(library))
        .omit_blanket_impls(true)
        .build()
        .context("cannot read rustdoc's JSON; public-api must suit this version of Rust")?;
    let is_trait_impl = |line: String| line.starts_with("impl") && line.contains(" for ");
    let trait_impls = api.items().filter(|item| is_trait_impl(item.to_string()));
    let trait_impls: HashSet<_> = trait_impls.map(|item| Some(item.id())).collect();
    let is_listed = |item: &PublicItem| {
        !trait_impls.contains(&item.parent_id()) || item.to_string().starts_with("pub type")
    };
    Ok(api.into_items().filter(is_listed).collect())
}

/// What `library` re-exports from [`INTERNAL`], with all members. rustdoc gives only the names.
fn reexported(docs: &Docs, library: &str) -> Result<Vec<PublicItem>> {
    let read = |name| -> Result<Value> { Ok(serde_json::from_slice(&fs::read(docs.file(name))?)?) };
    let (outer, inner) = (read(library)?, read(INTERNAL)?);

    // Ids differ between the two files, but the paths of definitions agree.
    let paths: Vec<_> = (outer["index"].as_object().into_iter().flatten())
        .map(|(_, item)| &outer["paths"][item["inner"]["use"]["id"].to_string()]["path"])
        .filter(|path| path[0] == INTERNAL.replace('-', "_"))
        .collect();
    let mut ids: HashSet<u32> = (inner["paths"].as_object().into_iter().flatten())
        .filter(|(_, summary)| paths.contains(&&summary["path"]))
        .filter_map(|(id, _)| id.parse().ok())
        .collect();

    // Members follow their parent.
    let mut items = public_items(docs, INTERNAL)?;
    items.retain(|item| {
        if item.parent_id().is_some_and(|id| ids.contains(&id.0)) {
            ids.insert(item.id().0);
        }
        ids.contains(&item.id().0)
    });
    Ok(items)
}
