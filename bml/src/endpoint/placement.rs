//! Where this process runs: what launchers say about it, and how much memory it may use.

use std::path::Path;

use bml_proto::MemoryLimits;
use rustix::process::{Resource, getrlimit};

fn first_number(names: &[&str]) -> Option<u32> {
    (names.iter()).find_map(|name| std::env::var(name).ok()?.parse().ok())
}

/// The rank that a launcher gave this process, so that `bml_inject` can name it even when a host
/// runtime, and not bml, talks to the launcher.
pub(super) fn rank() -> Option<u32> {
    first_number(&[
        "BML_RANK",
        "PMIX_RANK",
        "PMI_RANK",
        "OMPI_COMM_WORLD_RANK",
        "SLURM_PROCID",
    ])
}

pub(crate) fn hostname() -> String {
    (rustix::system::uname().nodename().to_string_lossy()).into_owned()
}

/// What the ranks of one job on this host have in common, under a launcher that bml does not talk to.
pub(super) fn job() -> String {
    let named = ["BML_ROOT", "PMIX_NAMESPACE"].map(std::env::var);
    (named.into_iter().flatten().next())
        .unwrap_or_else(|| std::os::unix::process::parent_id().to_string())
}

/// How many processes of the job are on this host, by Open MPI, MPICH, `torchrun` or Slurm.
pub(super) fn local_ranks() -> u32 {
    let slurm = || most_slurm_tasks(&std::env::var("SLURM_STEP_TASKS_PER_NODE").ok()?);
    let names = [
        "OMPI_COMM_WORLD_LOCAL_SIZE",
        "MPI_LOCALNRANKS",
        "LOCAL_WORLD_SIZE",
    ];
    first_number(&names).or_else(slurm).unwrap_or(1).max(1)
}

/// The most on any host, from a list such as `4(x3),2`.
fn most_slurm_tasks(list: &str) -> Option<u32> {
    let count = |entry: &str| entry.split('(').next()?.parse().ok();
    list.split(',').filter_map(count).max()
}

pub(super) fn memory() -> MemoryLimits {
    let system = rustix::system::sysinfo();
    #[allow(
        clippy::useless_conversion,
        reason = "it is narrower on 32-bit systems"
    )]
    let physical = u64::from(system.totalram).saturating_mul(system.mem_unit.into());
    let read = |path: &Path| bml_host::above_standard(|| std::fs::read_to_string(path)).ok();
    // These bind each process alone, and much of what they count is not data.
    let own = [Resource::As, Resource::Data].map(|resource| getrlimit(resource).current);
    MemoryLimits {
        shared: physical.min(cgroup_limit(read).unwrap_or(u64::MAX)),
        own: own.into_iter().flatten().min().unwrap_or(u64::MAX) / 2,
    }
}

/// The least limit of this process's control group and those above it.
fn cgroup_limit(read: impl Fn(&Path) -> Option<String>) -> Option<u64> {
    let limit_of = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (root, file) = match controllers {
            "" => ("/sys/fs/cgroup", "memory.max"),
            "memory" => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            _ => return None,
        };
        let limit = |group| {
            read(&Path::new(root).join(group).join(file))?
                .trim()
                .parse()
                .ok()
        };
        Path::new(group).ancestors().filter_map(limit).min()
    };
    read(Path::new("/proc/self/cgroup"))?
        .lines()
        .filter_map(limit_of)
        .min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit_with(files: &[(&str, &str)]) -> Option<u64> {
        cgroup_limit(|path| Some(files.iter().find(|it| Path::new(it.0) == path)?.1.into()))
    }

    #[test]
    fn the_tightest_control_group_binds() {
        let unified = [
            ("/proc/self/cgroup", "0::/job/step\n"),
            ("/sys/fs/cgroup/job/step/memory.max", "max\n"),
            ("/sys/fs/cgroup/job/memory.max", "4096\n"),
        ];
        assert_eq!(limit_with(&unified), Some(4096));
        assert_eq!(limit_with(&unified[..2]), None);
        let in_a_container = [
            ("/proc/self/cgroup", "5:cpu:/a\n4:memory:/outside\n0::/\n"),
            ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "8192\n"),
        ];
        assert_eq!(limit_with(&in_a_container), Some(8192));
    }

    #[test]
    fn slurm_lists_are_understood() {
        assert_eq!(most_slurm_tasks("2,16(x3),1"), Some(16));
        assert_eq!(most_slurm_tasks(""), None);
    }
}
