//! The programs in which this library acts.

/// Marks the `ssh` that a launcher starts, as against the user's own.
pub const AGENT_MARK: &str = "BML_LAUNCH_AGENT";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    /// Open MPI 4's launcher or daemon, whose ranks need this library too.
    Orte,
    /// Another launcher or daemon that starts ranks itself.
    Parent,
    /// One that starts only other daemons.
    Starter,
    /// The `ssh` of a launcher. Hydra does not end until that has.
    Agent,
    Other,
}

impl Program {
    /// `path` is the executable's, with links resolved.
    pub fn of(path: &[u8], is_marked: bool) -> Self {
        match file_name(path) {
            b"orterun" | b"orted" => Self::Orte,
            b"prte" | b"prted" | b"hydra_pmi_proxy" => Self::Parent,
            // Intel's `mpiexec` is a copy of its `mpiexec.hydra`.
            b"mpiexec.hydra" | b"mpiexec" | b"hydra_bstrap_proxy" => Self::Starter,
            b"ssh" if is_marked => Self::Agent,
            _ => Self::Other,
        }
    }
}

pub fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|byte| *byte == b'/').next().unwrap_or(path)
}
