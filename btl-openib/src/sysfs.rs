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

/// The ports that are meant to be used and are not active, each with the cause. `is_set_up` says whether
/// an interface is up, and has an address that may be used.
pub(crate) fn down_ports(
    filter: &Filter,
    is_set_up: impl Fn(&str) -> bool,
) -> Vec<(String, Fault)> {
    down_ports_under(Path::new(CLASS), filter, is_set_up)
}

fn down_ports_under(
    class: &Path,
    filter: &Filter,
    is_set_up: impl Fn(&str) -> bool,
) -> Vec<(String, Fault)> {
    let mut down = Vec::new();
    for device in names_in(class) {
        let folder = class.join(&device);
        for number in names_in(&folder.join("ports")) {
            let name = format!("{device}:{number}");
            let state = read(&folder.join(format!("ports/{number}/state")));
            let is_down =
                state.is_some_and(|it| !it.contains("ACTIVE")) && filter.allows(&name, &[]);
            let has_interface = || interfaces(&folder, &number).iter().any(|it| is_set_up(it));
            if is_down && (matches!(filter, Filter::Include(_)) || has_interface()) {
                down.push((name.clone(), Fault::failed(format_args!("{name} is down"))));
            }
        }
    }
    down
}

/// The interfaces of a device's port. The kernel counts an interface's `dev_port` from 0.
fn interfaces(device: &Path, port: &str) -> Vec<String> {
    let net = device.join("device/net");
    let port_of = |name: &str| read(&net.join(name).join("dev_port"))?.parse::<u32>().ok();
    let mut names = names_in(&net);
    names.retain(|it| (u64::from(port_of(it).unwrap_or(0)) + 1).to_string() == port);
    names.extend(read(
        &device.join(format!("ports/{port}/gid_attrs/ndevs/0")),
    ));
    names
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    (entries.map(|it| it.file_name().to_string_lossy().into_owned())).collect()
}

fn read(file: &Path) -> Option<String> {
    Some(std::fs::read_to_string(file).ok()?.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_inactive_port_is_down_only_if_its_interface_is_set_up() {
        let class = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("mlx4_0/ports/1/state", "1: DOWN\n"),
            ("mlx4_0/ports/2/state", "2: INIT\n"),
            ("mlx4_0/device/net/spare/dev_port", "0\n"),
            ("mlx4_0/device/net/ib1/dev_port", "1\n"),
            ("mlx5_0/ports/1/state", "4: ACTIVE\n"),
            ("mlx5_0/device/net/ib2/dev_port", "0\n"),
        ] {
            let path = class.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let filter = crate::params::read_settings(&Default::default())
            .unwrap()
            .devices;
        let down = down_ports_under(class.path(), &filter, |name| name != "spare");
        assert_eq!(Vec::from_iter(down.iter().map(|it| &it.0)), ["mlx4_0:2"]);
    }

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
