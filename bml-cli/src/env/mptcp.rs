//! Whether this host lets MPTCP move the launcher's connections to another rail.

use std::fs;
use std::net::IpAddr;
use std::process::Command;

pub const UNPROTECTED: &str =
    "the launcher's own connections are not protected, so a job hangs if their rail dies";

/// An interface that could carry a connection, and its address.
type Rail = (String, IpAddr);

/// What is unprotected, each with its remedy.
pub fn gaps(is_hydra: bool, quote: fn(&str) -> String) -> Vec<String> {
    let rails = rails();
    if rails.is_empty() {
        // No job leaves this host.
        return Vec::new();
    }
    let mut gaps = Vec::from_iter(obstacle(&rails, quote).map(|it| format!("{UNPROTECTED}: {it}")));
    if is_hydra && rails.len() > 1 && has_sshd_without_mptcp() {
        gaps.push(
            "sshd does not use MPTCP, so if its rail dies the ranks finish, but an mpiexec that \
             used ssh does not return. As root on each host:\n  mptcpize enable ssh.service && \
             systemctl restart ssh.service"
                .into(),
        );
    }
    gaps
}

fn rails() -> Vec<Rail> {
    let netdevs = bml_host::net::netdevs().unwrap_or_default();
    let usable = netdevs.iter().filter(|it| it.is_up && it.has_carrier);
    // Launchers use IPv4 wherever there is any.
    let rail = |netdev: &bml_host::net::Netdev| {
        let address = (netdev.subnets().map(|net| net.addr())).min_by_key(IpAddr::is_ipv6)?;
        Some((netdev.name.clone(), address))
    };
    usable.filter_map(rail).collect()
}

fn obstacle(rails: &[Rail], quote: fn(&str) -> String) -> Option<String> {
    if let [(only, _)] = rails {
        return Some(format!(
            "{} is this host's only network; add a second",
            only.escape_debug()
        ));
    }
    let enabled = fs::read_to_string("/proc/sys/net/mptcp/enabled");
    let release = rustix::system::uname()
        .release()
        .to_string_lossy()
        .into_owned();
    let Some(enabled) = enabled.ok().filter(|_| is_recent(&release)) else {
        return Some(
            "that takes Linux 5.17 or later with CONFIG_MPTCP; until then, keep the launcher on a \
             management network"
                .into(),
        );
    };
    let (Some(limits), Some(endpoints)) = (
        tool("ip", &["mptcp", "limits"]),
        tool("ip", &["mptcp", "endpoint"]),
    ) else {
        return Some(
            "at least, `ip mptcp limits` fails, so that is unknown; install iproute2".into(),
        );
    };
    let commands = remedy(rails, enabled.trim() != "0", &limits, &endpoints, quote);
    (!commands.is_empty()).then(|| {
        format!(
            "MPTCP is not set up. As root on each host, with that host's addresses:\n  {}",
            commands.join("\n  ")
        )
    })
}

/// Whether MPTCP has `TCP_NODELAY`, which the launchers set. Red Hat's 5.14 follows later kernels.
fn is_recent(release: &str) -> bool {
    let mut numbers = release.split(['.', '-']).map(|it| it.parse().unwrap_or(0));
    (numbers.next(), numbers.next()) >= (Some(5), Some(17)) || release.contains(".el9")
}

/// The commands that are still needed, given what `ip mptcp` prints.
fn remedy(
    rails: &[Rail],
    is_enabled: bool,
    limits: &str,
    endpoints: &str,
    quote: fn(&str) -> String,
) -> Vec<String> {
    let mut commands = Vec::new();
    if !is_enabled {
        commands.push("sysctl -w net.mptcp.enabled=1".to_owned());
    }
    let is_allowed = |name| after(limits, name).is_some_and(|count| count != "0");
    if !is_allowed("subflows") || !is_allowed("add_addr_accepted") {
        commands.push("ip mptcp limits set subflows 8 add_addr_accepted 8".to_owned());
    }

    let endpoint = |address: &IpAddr| {
        let is_its =
            |line: &&str| line.split(' ').next().and_then(|it| it.parse().ok()) == Some(*address);
        endpoints.lines().find(is_its)
    };
    let is_announced = |(_, address): &Rail| {
        endpoint(address).is_some_and(|line| line.split(' ').any(|it| it == "signal"))
    };
    // A launcher takes the first rail unless it is told otherwise, and needs one more.
    if !rails.iter().skip(1).any(is_announced) {
        for (name, address) in rails.iter().filter(|rail| !is_announced(rail)) {
            let old = endpoint(address).and_then(|line| after(line, "id")?.parse::<u8>().ok());
            commands.extend(old.map(|id| format!("ip mptcp endpoint delete id {id}")));
            commands.push(format!(
                "ip mptcp endpoint add {address} dev {} signal",
                quote(name)
            ));
        }
    }
    commands
}

fn after<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.split_whitespace()
        .skip_while(|word| *word != name)
        .nth(1)
}

fn has_sshd_without_mptcp() -> bool {
    let listens = |protocol| {
        tool("ss", &["-Hln", protocol, "sport = :22"]).is_some_and(|it| !it.trim().is_empty())
    };
    listens("--tcp") && !listens("--mptcp")
}

/// The output of one of iproute2's commands, which may be outside a user's `PATH`.
fn tool(name: &str, arguments: &[&str]) -> Option<String> {
    let run = |folder| {
        Command::new(format!("{folder}{name}"))
            .args(arguments)
            .output()
            .ok()
    };
    let output = ["", "/usr/sbin/", "/sbin/"].into_iter().find_map(run)?;
    (output.status.success()).then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn needed(limits: &str, endpoints: &str) -> Vec<String> {
        let rails = [0, 1].map(|n| (format!("eth{n}"), IpAddr::from([198, 18, n, 1])));
        remedy(&rails, true, limits, endpoints, str::to_owned)
    }

    #[test]
    fn the_remedy_has_only_what_is_missing() {
        let limits = "add_addr_accepted 4 subflows 4 \n";
        let second = "198.18.1.1 id 1 signal dev eth1 \n";
        assert_eq!(needed(limits, second), [""; 0]);
        assert_eq!(
            needed("add_addr_accepted 0 subflows 2 \n", second),
            ["ip mptcp limits set subflows 8 add_addr_accepted 8"]
        );
        // NetworkManager makes endpoints like the second.
        assert_eq!(
            needed(
                limits,
                "198.18.0.1 id 1 signal \n198.18.1.1 id 7 subflow dev eth1 \n"
            ),
            [
                "ip mptcp endpoint delete id 7",
                "ip mptcp endpoint add 198.18.1.1 dev eth1 signal"
            ]
        );
    }

    #[test]
    fn old_kernels_are_known() {
        let releases = ["5.15.0-91-generic", "5.17", "6.1.0-9-amd64", ""];
        assert_eq!(releases.map(is_recent), [false, true, true, false]);
    }
}
