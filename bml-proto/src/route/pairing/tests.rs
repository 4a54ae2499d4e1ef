use super::*;
use crate::route::fixtures::{failed, lo, module_list, openib, random_module_list, sm, tcp};
use crate::route::module_list::ModuleState;

const A: EndpointId = EndpointId::new(1);
const B: EndpointId = EndpointId::new(2);

/// Each as `tier local remote`.
fn rails(a: &ModuleList, b: &ModuleList) -> Vec<String> {
    let name = |of: &ModuleList, id: u8| of.modules[usize::from(id)].info.name.clone();
    (plan((A, a), (B, b)).into_iter())
        .map(|rail| {
            format!(
                "{} {} {}",
                rail.tier,
                name(a, rail.local),
                name(b, rail.remote)
            )
        })
        .collect()
}

fn node(host: u32) -> ModuleList {
    let modules = [
        openib("ib0", &format!("10.8.0.{host}/24")),
        openib("ib1", &format!("10.8.0.1{host}/24")),
        sm(),
        tcp("docker0", "172.17.0.1/16"),
        tcp("eth0", &format!("10.0.0.{host}/24")),
        lo(),
    ];
    module_list(host, modules)
}

#[test]
fn between_hosts_crossed_ports_stand_by_and_a_shared_bridge_is_left_out() {
    let expected = [
        "0 ib0 ib0",
        "0 ib1 ib1",
        "1 ib0 ib1",
        "1 ib1 ib0",
        "2 eth0 eth0",
    ];
    assert_eq!(rails(&node(1), &node(2)), expected);
}

#[test]
fn within_a_host_modules_pair_by_address_and_loopback_serves_alone() {
    assert_eq!(
        rails(&node(1), &node(1)),
        ["0 sm sm", "1 ib0 ib0", "1 ib1 ib1", "2 lo lo"]
    );
}

#[test]
fn one_host_id_with_other_addresses_gets_the_network_too() {
    let clone = ModuleList {
        host: node(1).host,
        ..node(2)
    };
    let expected = [
        "0 sm sm",
        "1 ib0 ib0",
        "1 ib1 ib1",
        "2 ib0 ib1",
        "2 ib1 ib0",
        "3 lo lo",
        "4 eth0 eth0",
    ];
    assert_eq!(rails(&node(1), &clone), expected);
}

#[test]
fn ranks_with_an_adapter_each_are_still_on_one_host() {
    let (mut a, mut b) = (node(1), node(1));
    a.modules.remove(0);
    b.modules.remove(1);
    assert_eq!(rails(&a, &b), ["0 sm sm", "1 lo lo"]);
}

#[test]
fn different_interfaces_of_one_host_pair_as_a_last_resort() {
    let other = module_list(1, [tcp("eth0", "10.0.0.1/24")]);
    assert_eq!(rails(&module_list(1, [lo()]), &other), ["0 lo eth0"]);
}

#[test]
fn only_failure_in_add_procs_removes_rails() {
    let mut b = node(2);
    b.modules[0].state = ModuleState::Suspended;
    b.modules[1].state = ModuleState::Lost("port down".to_owned());
    assert_eq!(rails(&node(1), &b), rails(&node(1), &node(2)));
    b.modules[0] = failed(b.modules[0].clone());
    assert_eq!(
        rails(&node(1), &b),
        ["0 ib1 ib1", "1 ib0 ib1", "2 eth0 eth0"]
    );
}

#[test]
fn modules_with_no_subnet_partner_are_routed_below_those_with_one() {
    let a = module_list(1, [tcp("wan", "10.1.0.1/24"), tcp("lan", "10.0.0.1/24")]);
    let b = module_list(2, [tcp("lan", "10.0.0.2/24"), tcp("wan", "10.2.0.2/24")]);
    assert_eq!(
        rails(&a, &b),
        ["0 lan lan", "1 wan wan", "2 wan lan", "2 lan wan"]
    );
    assert_eq!(
        rails(&a, &module_list(2, [tcp("wan", "10.2.0.2/24")])),
        ["0 wan wan", "1 lan wan"]
    );
}

#[test]
fn pairs_that_cross_subnets_are_a_last_resort_below_every_transport() {
    let host = |n: u32| {
        let ib = |port: u32| openib(&format!("ib{port}"), &format!("10.8.{port}.{n}/24"));
        module_list(n, [ib(0), ib(1), tcp("eth0", &format!("10.0.0.{n}/24"))])
    };
    let expected = [
        "0 ib0 ib0",
        "0 ib1 ib1",
        "1 eth0 eth0",
        "2 ib0 ib1",
        "2 ib1 ib0",
    ];
    assert_eq!(rails(&host(1), &host(2)), expected);
    let last_resorts = plan((A, &host(1)), (B, &host(2)))
        .into_iter()
        .map(|it| it.last_resort);
    assert_eq!(
        Vec::from_iter(last_resorts),
        [false, false, false, true, true]
    );
}

#[test]
fn late_modules_crowd_out_no_rail_that_was_there_before() {
    let host = |n: u32| {
        let mut modules = vec![tcp("eth0", &format!("10.{n}.0.1/24"))];
        modules.extend((0..20).map(|v| ModuleDescriptor {
            since: v + 1,
            ..tcp(&format!("veth{v}"), &format!("10.99.{v}.{n}/24"))
        }));
        module_list(n, modules)
    };
    assert_eq!(rails(&host(1), &host(2))[MAX_RAILS - 1], "1 eth0 eth0");
}

#[test]
fn a_late_module_takes_a_partner_only_from_one_that_is_away() {
    let mut late = tcp("new", "10.0.0.3/24");
    (late.since, late.info.ranking.latency) = (1, 1);
    let mut a = module_list(1, [tcp("old", "10.0.0.1/24"), late]);
    let b = module_list(2, [tcp("eth0", "10.0.0.2/24")]);
    assert_eq!(rails(&a, &b), ["0 old eth0", "1 new eth0"]);
    a.modules[0].state = ModuleState::Away;
    assert_eq!(rails(&a, &b), ["0 new eth0", "1 old eth0"]);
}

#[test]
fn the_worse_end_sets_the_order() {
    let mut b = node(2);
    b.modules[0].info.ranking.exclusivity = 1;
    b.modules[1].info.ranking.exclusivity = 1;
    assert_eq!(rails(&node(1), &b)[0], "0 eth0 eth0");
    let mut b = node(2);
    b.modules[0].info.ranking.latency = 50;
    assert_eq!(rails(&node(1), &b)[..2], ["0 ib1 ib1", "0 ib0 ib0"]);
}

#[test]
fn the_cap_leaves_every_component_a_rail() {
    let big = |host: u32| {
        let ports = (0..20).map(|n| openib(&format!("ib{n}"), &format!("10.8.{n}.{host}/16")));
        module_list(
            host,
            ports.chain([tcp("eth0", &format!("10.0.0.{host}/24"))]),
        )
    };
    let rails = rails(&big(1), &big(2));
    assert_eq!(rails.len(), MAX_RAILS);
    assert_eq!(rails[14..], ["0 ib14 ib14", "1 eth0 eth0"]);

    let (mut a, mut clone) = (big(1), big(2));
    clone.host = a.host;
    a.modules.push(lo());
    clone.modules.push(lo());
    assert_eq!(self::rails(&a, &clone)[14..], ["1 lo lo", "2 eth0 eth0"]);
}

#[test]
fn random_plans_are_mirrored_gapless_and_blind_to_ports() {
    for seed in 0..1000 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let (a, mut b) = (
            random_module_list(rng, 0),
            random_module_list(rng, seed as u32 % 2),
        );
        let rails = plan((A, &a), (B, &b));
        assert!(
            rails.first().is_none_or(|rail| rail.tier == 0),
            "seed {seed}"
        );
        assert!(
            rails.windows(2).all(|w| w[1].tier - w[0].tier <= 1),
            "seed {seed}"
        );
        for address in b.modules.iter_mut().flat_map(|m| &mut m.info.addresses) {
            if let Address::Ip { socket, .. } = address {
                socket.set_port(rng.u16(..));
            }
        }
        let mirrored: Vec<_> = rails.into_iter().map(RailPlan::mirrored).collect();
        assert_eq!(plan((B, &b), (A, &a)), mirrored, "seed {seed}");
    }
}

#[test]
fn dialling_starts_on_the_subnet_and_rotates_past_addresses_of_this_host() {
    let local = tcp("eth0", "10.0.0.1/24 192.168.9.9/32").info;
    let remote = tcp("eth0", "fd00::2/64 192.168.9.9/32 10.5.0.2/24 10.0.0.2/24").info;
    let dialled = [0, 1, 2].map(|n| dial_address(&local, &remote, n).unwrap().to_string());
    assert_eq!(dialled, ["10.0.0.2:4000", "10.5.0.2:4000", "10.0.0.2:4000"]);
    assert_eq!(dial_address(&local, &local, 0), local.addresses.first());
    assert_eq!(
        dial_address(&local, &tcp("eth0", "fd00::2/64").info, 0),
        None
    );
}

#[test]
fn an_empty_plan_is_explained_for_each_component() {
    let a = module_list(
        1,
        [
            openib("ib0", "10.8.0.1/24"),
            sm(),
            tcp("eth0", "10.0.0.1/24"),
        ],
    );
    let b = module_list(
        2,
        [
            failed(openib("ib0", "10.8.0.2/24")),
            sm(),
            tcp("eth0", "fd00::2/64"),
        ],
    );
    assert!(rails(&a, &b).is_empty());
    assert_eq!(
        why_unreachable(&a, &b),
        "the peer: openib failed in add_procs: ibv_create_cq: Invalid argument; \
         sm is open only within a host, and they are on two; \
         no tcp address of this endpoint (eth0 10.0.0.1) pairs with one of the peer (eth0 fd00::2)"
    );
}

#[test]
fn an_address_that_one_host_has_lost_may_be_the_others() {
    let mut a = module_list(1, [tcp("eth0", "10.0.0.1/24"), tcp("eth1", "10.0.0.3/24")]);
    let mut b = module_list(2, [tcp("eth0", "10.0.0.1/24")]);
    assert_eq!(rails(&a, &b), [""; 0]);
    a.modules[0].state = ModuleState::Away;
    assert_eq!(rails(&a, &b), ["0 eth1 eth0"]);
    b.modules[0].state = ModuleState::Away;
    assert_eq!(rails(&a, &b), ["0 eth1 eth0"]);
}
