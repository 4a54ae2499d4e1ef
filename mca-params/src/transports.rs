//! Applying the `btl` parameter to the transports that a program has.

use std::collections::BTreeSet;

use crate::error::excerpt;
use crate::{Error, ErrorKind, Selection, Source, names, open_mpi};

crate::declare! {
    /// The transports to use, as in openib,tcp, or to leave out, as in ^openib. Empty means all.
    pub static BTL: Selection = "btl", default "";
}

/// The transports that the `btl` parameter chooses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transports {
    names: Vec<String>,
    warnings: Vec<String>,
}

impl Transports {
    /// The chosen names, in the order that the caller gave them.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// Whether `name` was chosen.
    pub fn contains(&self, name: &str) -> bool {
        self.names.iter().any(|chosen| chosen == name)
    }

    /// What the user should be told about the names that were skipped. Each is safe to print.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub(crate) fn choose(
        known: &[&str],
        selection: &Selection,
        source: &Source,
    ) -> Result<Self, Error> {
        let listed: BTreeSet<_> = selection
            .names()
            .iter()
            .map(|name| if name == "vader" { "sm" } else { name })
            .collect();

        let mut warnings = Vec::new();
        for &name in listed
            .iter()
            .filter(|name| **name != "self" && !known.contains(name))
        {
            match (open_mpi::is_transport(name), selection.is_exclude()) {
                (true, true) => {}
                (true, false) => warnings.push(format!(
                    "{source}: btl names {name}, an Open MPI transport that this build of bml lacks; it is skipped"
                )),
                (false, is_exclude) => {
                    let message = format!("{source}: btl names {}", describe_unknown(name, known));
                    if !is_exclude {
                        return Err(Error::new(ErrorKind::Unknown, message));
                    }
                    warnings.push(message);
                }
            }
        }

        let is_chosen = |name: &&&str| {
            **name == "self"
                || listed.is_empty()
                || listed.contains(**name) != selection.is_exclude()
        };
        let names = known
            .iter()
            .filter(is_chosen)
            .map(|&name| name.to_owned())
            .collect();
        Ok(Self { names, warnings })
    }
}

fn describe_unknown(name: &str, known: &[&str]) -> String {
    let suggestion = names::closest(name, &[known, &["self", "vader"]].concat())
        .map(|closest| format!("did you mean {closest}? "))
        .unwrap_or_default();
    format!(
        "the unknown transport {}; {suggestion}bml has {}",
        excerpt(name),
        known.join(", ")
    )
}
