//! From settings as typed to checked values, warnings and unused names.

use std::collections::{BTreeMap, HashSet};

use crate::declare::{Declaration, Parsed, declarations};
use crate::error::excerpt;
use crate::layer::{self, Layer, Setting, Winner};
use crate::{Error, ErrorKind, InterfaceList, ParamInfo, Source, Unused};
use crate::{escape, names, open_mpi};

const MAX_VALUE_BYTES: usize = 64 << 10;
/// How many unknown names get a warning of their own.
const MAX_UNKNOWN_WARNINGS: usize = 20;
/// The level of a value that no layer sets.
const DEFAULT_LEVEL: usize = usize::MAX;

pub(crate) struct Resolved {
    /// In order of name.
    pub entries: Vec<ParamInfo>,
    pub unused: Vec<Unused>,
    pub warnings: Vec<String>,
}

/// Checks `layers`, from highest to lowest, against the declarations.
pub(crate) fn resolve(
    mut layers: Vec<Layer>,
    mut warnings: Vec<String>,
) -> Result<Resolved, Error> {
    let declarations = declarations();
    layers
        .iter_mut()
        .for_each(|layer| layer.resolve_aliases(&declarations));
    let winners = layer::winners(&layers)?;

    let mut entries = Vec::with_capacity(declarations.len());
    for declaration in declarations {
        let winner = winners.get(declaration.name).copied();
        entries.push(entry(declaration, winner)?);
    }
    settle_opposed_lists(&mut entries)?;

    for entry in &entries {
        let (name, source) = (entry.name(), &entry.source);
        warnings.extend(
            entry
                .value
                .warning
                .iter()
                .map(|warning| format!("{source}: {name}: {warning}")),
        );
        warnings.extend(overridden_warning(entry, &layers));
    }
    let unused = sort_undeclared(&winners, &entries, &mut warnings);

    let mut seen = HashSet::new();
    let distinct = warnings.iter().filter(|warning| seen.insert(*warning));
    let warnings = distinct.map(|warning| escape(warning)).collect();
    Ok(Resolved {
        entries,
        unused,
        warnings,
    })
}

fn entry(declaration: Declaration, winner: Option<Winner<'_>>) -> Result<ParamInfo, Error> {
    let default = parse(&declaration, declaration.default, &Source::Default)?;
    let default_reported = default.reported.clone();
    let (value, source, level) = match winner {
        Some(Winner { level, setting }) => (
            parse_setting(&declaration, setting)?,
            setting.source.clone(),
            level,
        ),
        None => (default, Source::Default, DEFAULT_LEVEL),
    };
    Ok(ParamInfo {
        declaration,
        value,
        default: default_reported,
        source,
        level,
        overridden_by: None,
    })
}

fn parse_setting(declaration: &Declaration, setting: &Setting) -> Result<Parsed, Error> {
    parse(
        declaration,
        &setting.text(declaration.separator),
        &setting.source,
    )
}

fn parse(declaration: &Declaration, text: &str, source: &Source) -> Result<Parsed, Error> {
    let parsed = if text.len() > MAX_VALUE_BYTES {
        Err(format!(
            "a value may have at most {} KiB",
            MAX_VALUE_BYTES >> 10
        ))
    } else if text.contains(|c: char| c.is_control() && c != '\t') {
        Err("expected text without control characters".into())
    } else if text.contains(char::REPLACEMENT_CHARACTER) {
        Err("expected text in UTF-8".into())
    } else {
        (declaration.parse)(text)
    };
    parsed.map_err(|cause| {
        let (name, text) = (declaration.name, excerpt(text));
        Error::new(
            ErrorKind::Value,
            format!("{source}: {name} = {text}: {cause}"),
        )
    })
}

/// Marks the loser of each include and exclude pair. An empty list does not compete.
fn settle_opposed_lists(entries: &mut [ParamInfo]) -> Result<(), Error> {
    let competes = |entry: &ParamInfo| {
        entry
            .value
            .value
            .downcast_ref::<InterfaceList>()
            .is_some_and(|list| !list.is_empty())
    };
    for exclude in 0..entries.len() {
        let opposed = entries[exclude].declaration.opposes;
        let Some(include) = entries
            .iter()
            .position(|entry| Some(entry.declaration.id) == opposed)
        else {
            continue;
        };
        let (first, second) = (&entries[include], &entries[exclude]);
        if !competes(first) || !competes(second) {
            continue;
        }
        if first.level == second.level && first.level != DEFAULT_LEVEL {
            let message = format!(
                "{} ({}) and {} ({}) are both set at one level; keep only one of them",
                first.name(),
                first.source,
                second.name(),
                second.source
            );
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        let (winner, loser) = if first.level <= second.level {
            (include, exclude)
        } else {
            (exclude, include)
        };
        entries[loser].overridden_by = Some(entries[winner].name());
    }
    Ok(())
}

/// Tells a user that the override file has discarded a value which they asked for.
fn overridden_warning(entry: &ParamInfo, layers: &[Layer]) -> Option<String> {
    let (winning, lower) = layers.get(entry.level..)?.split_first()?;
    if !winning.is_override {
        return None;
    }
    let name = entry.name();
    let asked = lower
        .iter()
        .find_map(|layer| layer.settings.iter().rfind(|set| set.name == name))?;
    let agrees = parse_setting(&entry.declaration, asked)
        .is_ok_and(|asked| asked.reported == entry.value.reported);
    (!agrees).then(|| {
        format!(
            "{}: {name} is ignored, because {} overrides it",
            asked.source, entry.source
        )
    })
}

/// Returns Open MPI's names, warns of likely mistakes, and passes over other frameworks' names.
fn sort_undeclared(
    winners: &BTreeMap<&str, Winner<'_>>,
    entries: &[ParamInfo],
    warnings: &mut Vec<String>,
) -> Vec<Unused> {
    let declared: Vec<_> = entries.iter().map(ParamInfo::name).collect();
    let mut unused = Vec::new();
    let mut unknown = Vec::new();
    for (&name, Winner { setting, .. }) in winners {
        if declared.contains(&name) {
            continue;
        }
        if open_mpi::is_parameter(name) {
            let (value, source) = (escape(&setting.text(",")), setting.source.clone());
            unused.push(Unused {
                name: escape(name),
                value,
                source,
            });
        } else if names::is_ours(name) || names::near_miss(name, &declared).is_some() {
            unknown.push(setting);
        }
    }
    for Setting { name, source, .. } in unknown.iter().take(MAX_UNKNOWN_WARNINGS) {
        let suggestion = match names::is_ours(name) {
            true => names::closest(name, &declared),
            false => names::near_miss(name, &declared),
        };
        let advice = names::advice(suggestion);
        warnings.push(format!(
            "{source}: unknown parameter {name} is ignored; {advice}"
        ));
    }
    if unknown.len() > MAX_UNKNOWN_WARNINGS {
        let more = unknown.len() - MAX_UNKNOWN_WARNINGS;
        warnings.push(format!("{more} more unknown parameters are ignored"));
    }
    unused
}
