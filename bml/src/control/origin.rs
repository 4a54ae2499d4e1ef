//! How a process was started: enough to name it, and to tell which others belong to its job.

use std::path::Path;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::procfs;

/// The variables in which launchers give the rank and the size.
const PLACES: [(&str, &str); 6] = [
    ("BML_RANK", "BML_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("RANK", "WORLD_SIZE"),
    ("PMIX_RANK", "SLURM_STEP_NUM_TASKS"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
];

/// What a process's command line and environment say of it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// The program's name, or a Python script's. Its arguments are left out, since they may be secret.
    pub program: String,
    /// The rank that its launcher gave it.
    pub rank: Option<u32>,
    /// The size of that job.
    pub size: Option<u32>,
    /// A digest of what the ranks of that job on this host have in common.
    pub launch: Option<String>,
}

impl Origin {
    /// The calling process's. A thread of bml's must not ask, since the program may be calling `setenv`.
    pub(super) fn own() -> Self {
        let words = std::env::args_os().map(|it| it.to_string_lossy().into_owned());
        let parent = std::os::unix::process::parent_id();
        Self::new(words, |name| std::env::var(name).ok(), parent)
    }

    /// That of a process which cannot say, as far as `/proc` shows it to the caller.
    pub fn of(pid: u32) -> Self {
        let read = |file| procfs::read(pid, file).unwrap_or_default();
        let parent = procfs::parse_stat(&read("stat")).map_or(0, |(_, parent)| parent);
        Self::parse(&read("cmdline"), &read("environ"), parent)
    }

    pub(super) fn parse(command: &[u8], environment: &[u8], parent: u32) -> Self {
        let [command, environment] = [command, environment].map(String::from_utf8_lossy);
        let variable = |name: &str| {
            let mut entries = environment.split('\0');
            entries.find_map(|it| Some(it.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
        };
        Self::new(command.split('\0').map(str::to_owned), variable, parent)
    }

    fn new(
        words: impl Iterator<Item = String>,
        variable: impl Fn(&str) -> Option<String>,
        parent: u32,
    ) -> Self {
        let number = |name| variable(name)?.parse().ok();
        let place = (PLACES.iter()).find_map(|(rank, size)| Some((number(rank)?, number(size))));
        let launch = place.map(|_| {
            let store = || Some(variable("MASTER_ADDR")? + ":" + &variable("MASTER_PORT")?);
            let common = (variable("BML_ROOT").or_else(|| variable("PMIX_NAMESPACE")))
                .or_else(store)
                .unwrap_or_else(|| parent.to_string());
            let digest = Sha256::digest(common);
            String::from_iter(digest[..8].iter().map(|byte| format!("{byte:02x}")))
        });
        Self {
            program: program(words),
            rank: place.map(|(rank, _)| rank),
            size: place.and_then(|(_, size)| size),
            launch,
        }
    }
}

fn program(mut words: impl Iterator<Item = String>) -> String {
    let last_part = |path: String| match Path::new(&path).file_name() {
        Some(name) => name.to_string_lossy().into_owned(),
        None => path,
    };
    let first = words.next().map(last_part).unwrap_or_default();
    let script = words.find(|word| !word.starts_with('-'));
    let script = script.filter(|word| first.starts_with("python") && word.ends_with(".py"));
    // A program may have put a whole line there.
    let name = script.map_or(first, last_part);
    name.split(' ')
        .take(1)
        .flat_map(str::chars)
        .take(64)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_is_named_and_no_argument_is() {
        let name = |command: &[u8]| Origin::parse(command, b"", 1).program;
        assert_eq!(name(b"/bin/python3\0-u\0/a/train.py\0token\0"), "train.py");
        assert_eq!(name(b"python\0-c\0key = 1\0b.py\0"), "python");
        assert_eq!(name(b"./solve\0secret.py\0"), "solve");
        assert_eq!(name(b""), "");
    }

    #[test]
    fn ranks_of_one_launch_agree_whatever_their_parents() {
        let torch = |rank: u32, port: u32| {
            let text = format!(
                "LOCAL_RANK=9\0RANK={rank}\0WORLD_SIZE=4\0MASTER_ADDR=a\0MASTER_PORT={port}\0"
            );
            Origin::parse(b"", text.as_bytes(), rank)
        };
        assert_eq!((torch(2, 80).rank, torch(2, 80).size), (Some(2), Some(4)));
        assert_eq!(torch(2, 80).launch, torch(3, 80).launch);
        assert_ne!(torch(2, 80).launch, torch(2, 81).launch);
        assert_eq!(Origin::parse(b"", b"MASTER_ADDR=a\0", 1).launch, None);
    }
}
