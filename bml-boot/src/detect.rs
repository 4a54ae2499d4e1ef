//! Recognising the launcher from the environment.

use std::os::unix::ffi::OsStringExt;

use mca_params::Params;

use crate::deadline::Deadline;
use crate::nesting::{self, Source};
use crate::rendezvous::{self, Invitation, JobKey, Root};
use crate::session::{Joined, Session};
use crate::variables::{Variables, misconfigured};
use crate::{ALONE, Error, Launcher, PMIX_LIBRARY, TIMEOUT, pmi, pmix};

/// Joins the job that this process was started in.
///
/// # Errors
///
/// A launcher that is evident but unusable is an error, never a job of one. So are variables that
/// belong to an outer launcher or an earlier job, and failing to reach the launcher within
/// `bml_boot_timeout`.
pub fn detect(params: &Params) -> Result<Box<dyn Launcher>, Error> {
    let timeout = params.get(&TIMEOUT);
    let deadline = Deadline::after(timeout);
    let variables = Variables::of_process();
    let found = if params.get(&ALONE) {
        Found::Nothing
    } else {
        recognise(&variables)?
    };
    let joined = match found {
        Found::Rendezvous(invitation) => rendezvous::join(&invitation, deadline)
            .map_err(|error| suspect_leftovers(&variables, error))?,
        Found::Pmix => {
            let joined = pmix::join(params.get(&PMIX_LIBRARY), deadline)?;
            // Only the launcher knows the size.
            refuse_conflict(&variables, nesting::PMIX, joined.size == 1)?;
            joined
        }
        Found::Pmi { fd, rank, size } => pmi::join(fd, rank, size, deadline)?,
        Found::Nothing => Joined::alone(),
    };
    Ok(Box::new(Session::new(
        joined,
        timeout,
        deadline.remaining(),
    )))
}

enum Found {
    Rendezvous(Invitation),
    Pmix,
    Pmi { fd: u32, rank: u32, size: u32 },
    Nothing,
}

const OWN_VARIABLES: [&str; 4] = ["BML_RANK", "BML_SIZE", "BML_ROOT", "BML_JOB_KEY"];
const USE_OWN_VARIABLES: &str = "set BML_RANK, BML_SIZE, BML_ROOT and BML_JOB_KEY for each process";

/// The trace of a launcher that started several processes.
struct Trace {
    launcher: &'static str,
    /// Must be set. An allocation's shell has a size but no rank, and is not a task.
    rank: &'static str,
    /// The first of these that is set gives the number of processes.
    sizes: &'static [&'static str],
    remedy: &'static str,
}

const TRACES: &[Trace] = &[
    Trace {
        launcher: "Open MPI's mpirun",
        rank: "OMPI_COMM_WORLD_SIZE",
        sizes: &["OMPI_COMM_WORLD_SIZE"],
        remedy: "use Open MPI 3 or later, and let its PMIX_* variables through to the program",
    },
    Trace {
        launcher: "a PMI launcher",
        rank: "PMI_SIZE",
        sizes: &["PMI_SIZE"],
        remedy: "let PMI_FD, and the descriptor that it names, through to the program",
    },
    Trace {
        launcher: "MVAPICH's mpirun_rsh",
        rank: "MV2_COMM_WORLD_SIZE",
        sizes: &["MV2_COMM_WORLD_SIZE"],
        remedy: "use mpiexec.hydra",
    },
    Trace {
        launcher: "torchrun or its like",
        rank: "RANK",
        sizes: &["WORLD_SIZE"],
        remedy: USE_OWN_VARIABLES,
    },
    Trace {
        launcher: "Slurm",
        rank: "SLURM_PROCID",
        sizes: &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"],
        remedy: "start it with `srun --mpi=pmix` or `srun --mpi=pmi2`",
    },
];

fn recognise(variables: &Variables<'_>) -> Result<Found, Error> {
    // A key or an address alone may be a site's standing setting; a rank or size never is.
    if variables.has("BML_RANK") || variables.has("BML_SIZE") {
        return own_variables(variables);
    }
    // PMIx launchers pass on no descriptor, so one that is open comes from further in.
    if (variables.has("PMIX_NAMESPACE") || variables.has("PMIX_RANK"))
        && !variables.number("PMI_FD").is_ok_and(pmi::is_inherited)
    {
        refuse_conflict(variables, nesting::PMIX, false)?;
        return Ok(Found::Pmix);
    }
    if variables.has("PMI_FD") {
        let (rank, size) = variables.place("PMI_RANK", "PMI_SIZE")?;
        refuse_conflict(variables, nesting::PMI, size == 1)?;
        return Ok(Found::Pmi {
            fd: variables.number("PMI_FD")?,
            rank,
            size,
        });
    }
    if variables.has("PMI_PORT") {
        return Err(misconfigured(
            "the launcher offers PMI on a port (PMI_PORT), and bml speaks it only on a \
                 descriptor (PMI_FD); run mpiexec without -pmi-port",
        ));
    }
    refuse_traces(variables)?;
    if variables.has("BML_ROOT") {
        return own_variables(variables);
    }
    Ok(Found::Nothing)
}

fn own_variables(variables: &Variables<'_>) -> Result<Found, Error> {
    if variables.has("BML_RANK")
        && variables.has("BML_SIZE")
        && !variables.has("BML_ROOT")
        && variables.place("BML_RANK", "BML_SIZE")? == (0, 1)
    {
        refuse_conflict(variables, nesting::OWN, true)?;
        return Ok(Found::Nothing);
    }
    let (set, unset): (Vec<_>, Vec<_>) = OWN_VARIABLES
        .into_iter()
        .partition(|name| variables.has(name));
    if !unset.is_empty() {
        return Err(misconfigured(format!(
            "the environment has {} but lacks {}; {USE_OWN_VARIABLES}, or none of them",
            set.join(", "),
            unset.join(", ")
        )));
    }
    let (rank, size) = variables.place("BML_RANK", "BML_SIZE")?;
    refuse_conflict(variables, nesting::OWN, size == 1)?;
    Ok(Found::Rendezvous(Invitation {
        rank,
        size,
        root: Root::parse(&variables.text("BML_ROOT"))?,
        key: JobKey::new(&(variables.0)("BML_JOB_KEY").unwrap_or_default().into_vec()),
        served: nesting::is_served(variables),
    }))
}

fn refuse_conflict(variables: &Variables<'_>, chosen: Source, alone: bool) -> Result<(), Error> {
    nesting::conflict(variables, chosen, alone).map_or(Ok(()), |text| Err(misconfigured(text)))
}

/// A wrapper may number the ranks its own way, so a difference is only a hint.
fn suspect_leftovers(variables: &Variables<'_>, error: Error) -> Error {
    let Some(other) = nesting::dissenter(variables, nesting::OWN) else {
        return error;
    };
    let message = format!(
        "{error}. The process has another rank under {other}; if BML_RANK and BML_SIZE are \
             left from another job, unset them"
    );
    Error::new(error.kind(), message).with_ranks(error.ranks().iter().copied())
}

fn refuse_traces(variables: &Variables<'_>) -> Result<(), Error> {
    for Trace {
        launcher,
        rank,
        sizes,
        remedy,
    } in TRACES
    {
        let Some(name) = sizes.iter().find(|name| variables.has(name)) else {
            continue;
        };
        if let (true, Ok(size @ 2..)) = (variables.has(rank), variables.number(name)) {
            return Err(misconfigured(format!(
                "this process is one of {size} under {launcher} ({name}={size}), but has no \
                     PMIx or PMI connection to find the others; {remedy}. To run it as a job of \
                     one, set BML_MCA_bml_boot_alone=1"
            )));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    const OWN: &str = "BML_RANK=1 BML_SIZE=2 BML_ROOT=127.0.0.1:7 BML_JOB_KEY=hush";

    /// The last setting of a name wins.
    fn recognise(settings: &str) -> Result<&'static str, Error> {
        let lookup = |name: &str| {
            let mut pairs = settings.rsplit(' ').filter_map(|pair| pair.split_once('='));
            pairs.find(|pair| pair.0 == name).map(|pair| pair.1.into())
        };
        Ok(match super::recognise(&Variables(&lookup))? {
            Found::Rendezvous(_) => "rendezvous",
            Found::Pmix => "pmix",
            Found::Pmi { .. } => "pmi",
            Found::Nothing => "none",
        })
    }

    #[test]
    fn launchers_are_tried_in_order() {
        let pmi = "PMI_FD=999999 PMI_RANK=0 PMI_SIZE=2 SLURM_PROCID=0 SLURM_NTASKS=2";
        assert_eq!(
            recognise(&format!("{OWN} PMIX_NAMESPACE=x {pmi}")),
            Ok("rendezvous")
        );
        assert_eq!(
            recognise(&format!("BML_ROOT=a:1 PMIX_NAMESPACE=x {pmi}")),
            Ok("pmix")
        );
        assert_eq!(recognise(pmi), Ok("pmi"));
    }

    #[test]
    fn a_lone_process_is_a_job_of_one() {
        for settings in [
            "",
            "BML_JOB_KEY=hush",
            "BML_RANK=0 BML_SIZE=1",
            "SLURM_NTASKS=8",
            "SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_STEP_NUM_TASKS=1",
            "WORLD_SIZE=4",
        ] {
            assert_eq!(recognise(settings), Ok("none"), "{settings}");
        }
    }

    #[test]
    fn a_job_of_one_among_siblings_needs_proof_that_it_is_the_inner_job() {
        let served = format!("{OWN} BML_RANK=0 BML_SIZE=1 BML_ROOT_SERVED=127.0.0.1:7");
        for launcher in [
            "OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=2",
            "PMIX_RANK=1",
            "PMI_RANK=0 PMI_SIZE=2",
            "PMI_ID=1",
            "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2",
            "MV2_COMM_WORLD_RANK=0 MV2_COMM_WORLD_SIZE=2",
            "RANK=0 WORLD_SIZE=2",
        ] {
            let inner = format!("{served} {}=[]", nesting::OUTER_VARIABLE);
            for own in ["BML_RANK=0 BML_SIZE=1", &served, &inner] {
                let error = recognise(&format!("{own} {launcher}")).unwrap_err();
                assert!(error.to_string().contains(launcher), "{error}");
            }
            assert_eq!(recognise(&format!("{OWN} {launcher}")), Ok("rendezvous"));
        }
        let batch_script = "BML_RANK=0 BML_SIZE=1 SLURM_PROCID=0 SLURM_NTASKS=8";
        assert_eq!(recognise(batch_script), Ok("none"));
    }

    #[test]
    fn an_unusable_launcher_is_refused_with_the_remedy() {
        for (settings, expected) in [
            ("BML_RANK=0 BML_SIZE=2", "lacks BML_ROOT, BML_JOB_KEY"),
            ("BML_ROOT=a:1 BML_JOB_KEY=hush", "lacks BML_RANK, BML_SIZE"),
            (&format!("{OWN} BML_JOB_KEY="), "lacks BML_JOB_KEY"),
            (&format!("{OWN} BML_RANK=2"), "ranks run from 0 to 1"),
            (
                &format!("{OWN} BML_RANK=-1"),
                "BML_RANK must be a whole number",
            ),
            (&format!("{OWN} BML_SIZE=0"), "from 1 to 1048576 ranks"),
            (
                &format!("{OWN} BML_SIZE=4000000000"),
                "from 1 to 1048576 ranks",
            ),
            (&format!("{OWN} BML_ROOT=node7"), "host:port"),
            ("SLURM_PROCID=1 SLURM_NTASKS=4", "srun --mpi=pmix"),
            ("OMPI_COMM_WORLD_SIZE=2", "PMIX_*"),
            ("PMI_SIZE=2 PMI_RANK=0", "PMI_FD"),
            ("PMI_FD=5", "PMI_RANK must be"),
            ("PMI_PORT=a:1", "-pmi-port"),
            ("RANK=0 WORLD_SIZE=2", "set BML_RANK"),
        ] {
            let error = recognise(settings).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Environment);
            assert!(error.to_string().contains(expected), "{settings}: {error}");
            assert!(!error.to_string().contains("hush"));
        }
    }
}
