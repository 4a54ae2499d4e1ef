//! What the kernel says about devices, for when the libraries cannot be asked.

use std::path::Path;

use btl_core::{Fault, FaultKind};
use mca_params::Filter;

const CLASS: &str = "/sys/class/infiniband";

/// Declines because no device can be opened: quietly, unless the kernel shows that there is one.
pub(crate) fn decline(obstacle: &str, remedy: &str) -> Fault {
    decline_under(Path::new(CLASS), obstacle, remedy)
}

fn decline_under(class: &Path, obstacle: &str, remedy: &str) -> Fault {
    let entries = std::fs::read_dir(class).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries
        .map(|entry| {
            entry
                .file_name()
                .to_string_lossy()
                .escape_debug()
                .to_string()
        })
        .collect();
    if names.is_empty() {
        return Fault::new(FaultKind::Absent, "no RDMA device");
    }
    names.sort();
    Fault::failed(format_args!(
        "this host has RDMA ({}), but {obstacle}; {remedy}, or set btl=^openib",
        names.join(", ")
    ))
}

/// The ports that the user has included by name and that are not active, each with the cause.
pub(crate) fn included_but_down(filter: &Filter) -> Vec<(String, Fault)> {
    let entries = |folder: &Path| std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut down = Vec::new();
    for device in entries(Path::new(CLASS)).filter(|_| matches!(filter, Filter::Include(_))) {
        for port in entries(&device.path().join("ports")) {
            let (device, number) = (device.file_name(), port.file_name());
            let name = format!("{}:{}", device.display(), number.display());
            let state = std::fs::read_to_string(port.path().join("state"));
            if filter.allows(&name, &[]) && state.is_ok_and(|it| !it.contains("ACTIVE")) {
                down.push((name.clone(), Fault::failed(format_args!("{name} is down"))));
            }
        }
    }
    down
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unused_device_is_a_failure() {
        let class = tempfile::tempdir().unwrap();
        for empty in [class.path(), &class.path().join("missing")] {
            assert_eq!(decline_under(empty, "a", "b").kind(), FaultKind::Absent);
        }
        std::fs::create_dir(class.path().join("mlx5_0")).unwrap();
        let fault = decline_under(class.path(), "it cannot", "mend it");
        assert_eq!(fault.kind(), FaultKind::Failed);
        assert_eq!(
            fault.to_string(),
            "this host has RDMA (mlx5_0), but it cannot; mend it, or set btl=^openib"
        );
    }
}
