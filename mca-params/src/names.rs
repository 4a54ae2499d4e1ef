//! The spelling of names, and suggestions for misspelt ones.

use crate::declare::Declaration;
use crate::open_mpi;

pub(crate) const BML_PREFIX: &str = "bml_mca_";
pub(crate) const OMPI_PREFIX: &str = "ompi_mca_";
pub(crate) const MAX_NAME_BYTES: usize = 256;

/// `name` in lower case, with underscores, and without an environment variable's prefix.
pub(crate) fn normalise(name: &str) -> String {
    let name = name.trim().to_ascii_lowercase().replace(['-', '.'], "_");
    let bare = [BML_PREFIX, OMPI_PREFIX]
        .iter()
        .find_map(|prefix| name.strip_prefix(prefix));
    bare.unwrap_or(&name).to_owned()
}

pub(crate) fn has_prefix(name: &str, prefix: &str) -> bool {
    name.get(..prefix.len())
        .is_some_and(|head| head.eq_ignore_ascii_case(prefix))
}

pub(crate) fn has_variable_prefix(name: &str) -> bool {
    has_prefix(name, BML_PREFIX) || has_prefix(name, OMPI_PREFIX)
}

pub(crate) fn is_well_formed(name: &str) -> bool {
    name.len() <= MAX_NAME_BYTES
        && name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_-.:".contains(c))
}

/// Whether a normalised name lies where bml's parameters do.
pub(crate) fn is_ours(name: &str) -> bool {
    ["btl", "bml", "mpi_show"]
        .iter()
        .any(|prefix| name.starts_with(prefix))
}

/// The declared name for which the normalised `name` stands.
pub(crate) fn declared<'a>(
    name: &str,
    mut declarations: impl Iterator<Item = &'a Declaration>,
) -> Option<&'static str> {
    let renamed = name
        .strip_prefix("btl_vader_")
        .map(|rest| format!("btl_sm_{rest}"));
    let is_meant = |spelling: &&str| *spelling == name || Some(*spelling) == renamed.as_deref();
    declarations
        .find(|declared| is_meant(&declared.name) || declared.aliases.iter().any(is_meant))
        .map(|declared| declared.name)
}

/// The declared name that a name outside bml's prefixes was probably meant to be: one slip away,
/// short of its prefix, or inside a TOML table where it does not belong.
pub(crate) fn near_miss<'a>(name: &str, declared: &[&'a str]) -> Option<&'a str> {
    if open_mpi::is_other_framework(name) {
        return None;
    }
    declared.iter().copied().find(|candidate| {
        let is_one_slip =
            candidate.len().abs_diff(name.len()) <= 1 && strsim::osa_distance(name, candidate) == 1;
        let lacks_prefix = candidate
            .split_once('_')
            .is_some_and(|(_, rest)| rest == name);
        is_one_slip || lacks_prefix || ends_with_words(name, candidate)
    })
}

/// The candidate that `name` most resembles, if any is close.
pub(crate) fn closest<'a>(name: &str, candidates: &[&'a str]) -> Option<&'a str> {
    let tolerance = (name.len() / 3).max(1);
    let candidates = || candidates.iter().copied();
    let contained = candidates().filter(|candidate| ends_with_words(name, candidate));
    let nearest = || {
        candidates()
            .filter(|candidate| candidate.len().abs_diff(name.len()) <= tolerance)
            .map(|candidate| (strsim::osa_distance(name, candidate), candidate))
            .min()
            .and_then(|(distance, candidate)| (distance <= tolerance).then_some(candidate))
    };
    let completed = || candidates().find(|candidate| candidate.starts_with(name));
    contained
        .max_by_key(|candidate| candidate.len())
        .or_else(completed)
        .or_else(nearest)
}

fn ends_with_words(name: &str, words: &str) -> bool {
    name.strip_suffix(words)
        .is_some_and(|head| head.ends_with('_'))
}

/// The end of a message about an unknown parameter.
pub(crate) fn advice(suggestion: Option<&str>) -> String {
    match suggestion {
        Some(name) => format!("did you mean {name}?"),
        None => "`bml info --all` lists the parameters".into(),
    }
}
