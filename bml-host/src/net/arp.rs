//! The host settings that keep two ports on one IPv4 subnet apart.

/// The settings that this interface lacks, each as `sysctl` takes it.
///
/// By default Linux answers ARP for any of its addresses on any port, so a neighbour may send one
/// port's packets to the other. And a strict reverse-path filter lets only one of them receive.
pub fn settings_for_a_shared_subnet(interface: &str) -> Vec<&'static str> {
    missing(|name| {
        let read = |scope| {
            let path = format!("/proc/sys/net/ipv4/conf/{scope}/{name}");
            let text = crate::above_standard(|| std::fs::read_to_string(path));
            text.ok()?.trim().parse::<u32>().ok()
        };
        // The kernel takes the larger of the two.
        read("all").max(read(interface)).unwrap_or(0)
    })
}

fn missing(setting: impl Fn(&str) -> u32) -> Vec<&'static str> {
    let lacks = [
        (
            !matches!(setting("arp_ignore"), 1 | 2),
            "net.ipv4.conf.all.arp_ignore=1",
        ),
        (
            setting("arp_announce") != 2,
            "net.ipv4.conf.all.arp_announce=2",
        ),
        (setting("rp_filter") == 1, "net.ipv4.conf.all.rp_filter=2"),
    ];
    lacks
        .into_iter()
        .filter_map(|(lacks, it)| lacks.then_some(it))
        .collect()
}

#[test]
fn only_what_is_wrong_is_named() {
    assert_eq!(missing(|_| 0).len(), 2);
    assert_eq!(missing(|_| 2), [""; 0]);
    let strict = |name: &str| if name == "rp_filter" { 1 } else { 2 };
    assert_eq!(missing(strict), ["net.ipv4.conf.all.rp_filter=2"]);
}
