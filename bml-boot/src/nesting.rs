//! Launchers within launchers, and variables left over from another job.
//!
//! A process inherits the variables of every launcher above it, and only the innermost one's
//! describe it. The others' are the same in all its siblings, which would each take the same rank.

use std::ffi::OsString;
use std::fmt;
use std::os::unix::ffi::OsStringExt;

use crate::variables::Variables;

/// Lists the places that `bml run` itself had, which so lie outside it.
pub(crate) const OUTER_VARIABLE: &str = "BML_OUTER_RANKS";

/// Equals `BML_ROOT` when a [`Server`](crate::Server) is already there, so that rank 0 starts none.
pub(crate) const SERVED_VARIABLE: &str = "BML_ROOT_SERVED";

/// The variables in which a launcher gives a process its rank and its job's size.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Source {
    launcher: &'static str,
    rank: &'static str,
    size: Option<&'static str>,
}

const fn source(launcher: &'static str, rank: &'static str, size: Option<&'static str>) -> Source {
    Source {
        launcher,
        rank,
        size,
    }
}

pub(crate) const OWN: Source = source("bml's own variables", "BML_RANK", Some("BML_SIZE"));
pub(crate) const PMIX: Source = source("a PMIx launcher", "PMIX_RANK", None);
pub(crate) const PMI: Source = source("a PMI launcher", "PMI_RANK", Some("PMI_SIZE"));

const LAUNCHERS: [Source; 7] = [
    source(
        "Open MPI's mpirun",
        "OMPI_COMM_WORLD_RANK",
        Some("OMPI_COMM_WORLD_SIZE"),
    ),
    // A batch script has SLURM_NTASKS too, and is one process.
    source("Slurm", "SLURM_PROCID", Some("SLURM_STEP_NUM_TASKS")),
    PMIX,
    PMI,
    source("a PMI launcher", "PMI_ID", None),
    source(
        "MVAPICH's mpirun_rsh",
        "MV2_COMM_WORLD_RANK",
        Some("MV2_COMM_WORLD_SIZE"),
    ),
    source("torchrun or its like", "RANK", Some("WORLD_SIZE")),
];

/// What one launcher's variables say of a process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Place {
    source: Source,
    rank: u32,
    size: Option<u32>,
}

impl Source {
    fn read(self, variables: &Variables<'_>) -> Option<Place> {
        Some(Place {
            source: self,
            rank: variables.number(self.rank).ok()?,
            size: self.size.and_then(|name| variables.number(name).ok()),
        })
    }
}

impl Place {
    fn has_siblings(&self) -> bool {
        self.rank > 0 || self.size > Some(1)
    }

    fn setting(&self) -> String {
        let size = (self.source.size.zip(self.size)).map(|(name, size)| format!(" {name}={size}"));
        let size = size.unwrap_or_default();
        format!("{}={}{size}", self.source.rank, self.rank)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.source.launcher, self.setting())
    }
}

fn places(variables: &Variables<'_>) -> impl Iterator<Item = Place> {
    (LAUNCHERS.into_iter())
        .filter_map(|source| source.read(variables))
        .filter(Place::has_siblings)
}

/// The value of [`OUTER_VARIABLE`] for the ranks that this process starts. It is never empty.
pub(crate) fn outer_places() -> String {
    let variables = Variables::of_process();
    let settings: Vec<_> = places(&variables).map(|place| place.setting()).collect();
    format!("[{}]", settings.join(","))
}

/// Whether `bml run` or its like serves the rendezvous at `BML_ROOT`.
pub(crate) fn is_served(variables: &Variables<'_>) -> bool {
    variables.has("BML_ROOT") && variables.text(SERVED_VARIABLE) == variables.text("BML_ROOT")
}

/// A launcher that gives this process another rank than `chosen` does, wherever it lies.
pub(crate) fn dissenter(variables: &Variables<'_>, chosen: Source) -> Option<Place> {
    let chosen = chosen.read(variables)?;
    places(variables).find(|other| other.rank != chosen.rank)
}

/// Why the process cannot take its place from `chosen`, which has a job of one if `alone`.
pub(crate) fn conflict(variables: &Variables<'_>, chosen: Source, alone: bool) -> Option<String> {
    let chosen = chosen.read(variables)?;
    let is_own = chosen.source == OWN;
    let outer = variables.text(OUTER_VARIABLE);
    let outer = (is_own && is_served(variables) && !outer.is_empty()).then_some(outer);
    let rival = places(variables)
        // With equal ranks it is a wrapper's copy, or else a sibling sees the difference.
        .filter(|other| other.source != chosen.source && (alone || other.rank != chosen.rank))
        .find(|other| match &outer {
            Some(outer) => !outer.split(['[', ',', ']']).any(|it| it == other.setting()),
            None if alone && is_own => true,
            // Jobs of one would pass for success, so they get no benefit of the doubt.
            None => is_inside(other, &chosen).unwrap_or(alone),
        })?;
    let stale = match chosen.source {
        OWN => "BML_RANK and BML_SIZE",
        PMIX => "the PMIX_* variables",
        _ => "the PMI_* variables",
    };
    Some(format!(
        "this process is one of several under {rival}, but has {} from another launcher or an \
         earlier job; unset {stale} before that launcher, or set them for each of its processes. \
         To run it as a job of one, set BML_MCA_bml_boot_alone=1",
        chosen.setting()
    ))
}

/// Whether `inner` was set later than `outer`, as far as this process's ancestors show.
fn is_inside(inner: &Place, outer: &Place) -> Option<bool> {
    let mut process = std::os::unix::process::parent_id();
    // Bounded, since a reused process id could close a loop.
    for _ in 0..64 {
        let read = |file| {
            bml_host::above_standard(|| std::fs::read(format!("/proc/{process}/{file}")).ok())
        };
        let environment = read("environ")?;
        let lookup = |name: &str| {
            let value = (environment.split(|byte| *byte == 0))
                .find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
            Some(OsString::from_vec(value.to_vec()))
        };
        let has = |place: &Place| place.source.read(&Variables(&lookup)) == Some(*place);
        match (has(inner), has(outer)) {
            (true, true) => {}
            (false, false) => return None,
            (_, has_outer) => return Some(has_outer),
        }
        let status = String::from_utf8_lossy(&read("status")?).into_owned();
        let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"))?;
        process = parent.trim().parse().ok()?;
    }
    None
}
