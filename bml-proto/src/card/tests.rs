use super::*;
use crate::route::fixtures::{failed, hex, lo, module_list, openib, random_module_list, sm, tcp};

const SECRET: [u8; 16] = *b"0123456789abcdef";

fn node(host: u32) -> ModuleList {
    let modules = [
        openib("ib0:1", &format!("10.8.0.{host}/24")),
        openib("ib1:1", &format!("10.9.0.{host}/24")),
        sm(),
        tcp("docker0", "172.17.0.1/16"),
        tcp("eth0", &format!("fd00::{host}/64 10.0.0.{host}/24")),
        tcp("eth1", &format!("10.1.0.{host}/24")),
        lo(),
    ];
    module_list(host, modules)
}

/// Each as `dialling module > address`.
fn contacts(from: &ModuleList, to: &ModuleList) -> Vec<String> {
    let card = Card::from_bytes(&Card::new(SECRET, to).to_bytes()).unwrap();
    let describe = |contact: Contact| {
        let listening = &to.modules[usize::from(contact.remote)].info.addresses;
        assert!(
            listening
                .iter()
                .any(|a| a.to_string() == contact.address.to_string())
        );
        let name = &from.modules[usize::from(contact.local)].info.name;
        format!("{name} > {}", contact.address)
    };
    card.first_contacts(from)
        .into_iter()
        .map(describe)
        .collect()
}

#[test]
fn golden_bytes() {
    let modules = [
        openib("ib0:1", "10.8.0.1/24"),
        sm(),
        tcp("eth0", "10.0.0.1/24"),
        lo(),
    ];
    let card = Card::new(SECRET, &module_list(7, modules));
    assert_eq!(size_of::<Card>(), Card::LEN);
    let fields = [
        "04",
        "30313233343536373839616263646566",
        "000000000007",
        "00",                               // nothing is left out
        "60c50fa0a0299b043e83408f000c18c8", // tcp, openib, sm, and tcp on loopback
        &"00".repeat(24),
    ];
    assert_eq!(hex(&card.to_bytes()), fields.concat());
    // The start of `printf 0123456789abcdef | sha256sum`.
    assert_eq!(card.id().to_string(), "9f9f5111f7b27a78");
    assert_eq!(format!("{card:?}"), "Card { id: 9f9f5111f7b27a78, .. }");
}

#[test]
fn another_host_gets_every_address_of_an_ordinary_node() {
    assert_eq!(
        contacts(&node(1), &node(2)),
        [
            "ib0:1 > 10.8.0.2:4000",
            "ib1:1 > 10.9.0.2:4000",
            "eth0 > 10.0.0.2:4000",
            "eth1 > 10.1.0.2:4000",
            "eth0 > [fd00::2]:4000",
        ]
    );
}

#[test]
fn the_same_host_uses_loopback_for_tcp() {
    assert_eq!(
        contacts(&node(1), &node(1)),
        [
            "sm > ",
            "ib0:1 > 10.8.0.1:4000",
            "ib1:1 > 10.9.0.1:4000",
            "lo > 127.0.0.1:4000"
        ]
    );
}

#[test]
fn a_host_with_our_id_and_other_addresses_is_dialled_over_the_network_too() {
    let clone = ModuleList {
        host: node(1).host,
        ..node(2)
    };
    let expected = [
        "sm > ",
        "ib0:1 > 10.8.0.2:4000",
        "ib1:1 > 10.9.0.2:4000",
        "lo > 127.0.0.1:4000",
        "eth0 > 10.0.0.2:4000",
        "eth1 > 10.1.0.2:4000",
        "eth0 > [fd00::2]:4000",
    ];
    assert_eq!(contacts(&node(1), &clone), expected);
}

#[test]
fn a_failed_module_or_another_fabric_does_not_dial() {
    let mut from = node(1);
    from.modules[0] = failed(from.modules[0].clone());
    from.modules[1].info.fabric = 1;
    assert_eq!(
        contacts(&from, &node(2)),
        [
            "eth0 > 10.0.0.2:4000",
            "eth1 > 10.1.0.2:4000",
            "eth0 > [fd00::2]:4000"
        ]
    );
}

#[test]
fn with_only_ipv6_both_network_components_fit() {
    let node = |host| {
        let ib = openib("ib0:1", &format!("fd08::{host}/64"));
        module_list(
            host,
            [ib, sm(), tcp("eth0", &format!("fd00::{host}/64")), lo()],
        )
    };
    assert_eq!(
        contacts(&node(1), &node(2)),
        ["ib0:1 > [fd08::2]:4000", "eth0 > [fd00::2]:4000"]
    );
    assert!(contacts(&module_list(3, [tcp("eth0", "10.0.0.3/24")]), &node(2)).is_empty());
}

#[test]
fn built_in_components_have_distinct_tags_on_every_fabric_in_use() {
    let mut tags = std::collections::BTreeSet::new();
    for mut module in [
        openib("ib0:1", "10.8.0.1/24"),
        sm(),
        tcp("eth0", "10.0.0.1/24"),
    ] {
        for fabric in 0..4 {
            module.info.fabric = fabric;
            assert!(tags.insert(entry::tag(&module, &module.info.addresses[0])));
        }
    }
}

#[test]
fn damage_is_refused_or_harmless() {
    let good = Card::new(SECRET, &node(2)).to_bytes();
    assert_eq!(Card::from_bytes(&good[..63]), Err(CardError::Length(63)));
    assert_eq!(Card::from_bytes(&[0; 64]), Err(CardError::Version(0)));
    let mut malformed = 0;
    for bit in 8..Card::LEN * 8 {
        let mut bytes = good;
        bytes[bit / 8] ^= 1 << (bit % 8);
        match Card::from_bytes(&bytes) {
            Ok(card) => {
                assert_eq!(card.to_bytes(), bytes);
                assert!(card.first_contacts(&node(1)).iter().all(|c| c.local < 7));
            }
            Err(error) => {
                assert_eq!(error, CardError::Malformed);
                malformed += 1;
            }
        }
    }
    assert!(malformed > 0);
}

/// A host with shared memory, loopback and a tcp interface for each address.
fn host_with(host: u32, addresses: impl IntoIterator<Item = String>) -> ModuleList {
    let ports = (0..)
        .zip(addresses)
        .map(|(n, it)| tcp(&format!("eth{n}"), &it));
    module_list(host, [sm()].into_iter().chain(ports).chain([lo()]))
}

/// docs/networks.md quotes the range of these figures.
#[test]
fn addresses_that_share_bytes_take_less_room() {
    let room = |address: fn(u32) -> String| {
        24 - Card::new(SECRET, &host_with(1, (1..=24).map(address))).left_out()
    };
    let rooms = [
        room(|n| format!("10.{n}.3.7/16")),
        room(|n| format!("10.{n}.{n}.{n}/16")),
        room(|n| format!("2001:db8:7:{n}::5/64")),
        room(|n| format!("2001:db8:7:{n}:a236:9fff:fe{n:02}:{n}{n:02}/64")),
        room(|n| format!("{}/64", std::net::Ipv6Addr::from([n as u8 + 32; 16]))),
    ];
    assert_eq!(rooms, [11, 6, 6, 3, 2]);
}

#[test]
fn every_address_is_read_back_or_counted_as_left_out() {
    for seed in 0..2000 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let mut own = random_module_list(rng, 1);
        for _ in 0..rng.usize(..12) {
            let spread = rng.choice([1, 2, 255]).unwrap();
            let bytes: [u8; 16] = std::array::from_fn(|_| rng.u8(..=spread));
            let ip = match rng.bool() {
                true => std::net::IpAddr::from(bytes),
                false => [10, bytes[1], bytes[2], bytes[3]].into(),
            };
            let socket = (ip, rng.choice([0, 4000, 65535]).unwrap()).into();
            let mut module = tcp("extra", "10.0.0.1/24");
            module.info.addresses = vec![match rng.u8(..8) {
                0 => Address::Opaque(vec![seed as u8; rng.usize(..30)]),
                _ => Address::Ip { socket, prefix: 8 },
            }];
            own.modules.push(module);
        }
        let card = Card::from_bytes(&Card::new(SECRET, &own).to_bytes()).unwrap();
        let mut unread = entries_by_worth(&own);
        for entry in card.entries() {
            let at = unread.iter().position(|it| *it == entry);
            unread.remove(at.unwrap_or_else(|| panic!("seed {seed} invented {entry:?}")));
        }
        unread.retain(|it| {
            !own.modules[usize::from(it.module)].info.host_only && !is_loopback(&it.address)
        });
        assert_eq!(unread.len(), card.left_out().into(), "seed {seed}");
        assert_eq!(unread.len(), names_left_out(&own).count(), "seed {seed}");
    }
}

#[test]
fn a_neighbour_supplies_what_had_no_room_only_if_it_listens_alike() {
    let node = |host| host_with(host, (1..=20).map(|n| format!("10.{n}.0.{host}/24")));
    let (local, mut neighbour) = (node(1), node(2));
    let card = Card::new(SECRET, &node(2));
    for address in (neighbour.modules.iter_mut()).flat_map(|it| &mut it.info.addresses) {
        if let Address::Ip { socket, .. } = address {
            socket.set_port(5000);
        }
    }
    let mut all = card.first_contacts(&local);
    assert!(all.len() < 20);
    all.extend(card.contacts_like(&neighbour, &local));
    assert_eq!(all, contacts_of(&node(2), &local));

    assert_eq!(card.contacts_like(&node(3), &local), []);
    neighbour.modules.remove(1);
    assert_eq!(card.contacts_like(&neighbour, &local), []);
}

#[test]
fn a_routed_address_is_also_dialled_from_the_first_module() {
    let far = host_with(2, ["172.18.0.1/16", "10.2.0.1/24"].map(String::from));
    let local = host_with(1, ["10.1.0.1/24", "172.18.0.1/16"].map(String::from));
    let card = Card::new(SECRET, &far);
    let diallers = |contacts: Vec<Contact>| Vec::from_iter(contacts.iter().map(|it| it.local));
    assert_eq!(diallers(card.first_contacts(&local)), [2]);
    assert_eq!(diallers(card.further_contacts(&local)), [1]);
}

#[test]
fn a_card_misleads_only_the_peers_that_depend_on_what_has_gone() {
    let host =
        |host, addresses: &[&str]| module_list(host, addresses.iter().map(|it| tcp("eth", it)));
    let (docker, vpn) = ("172.17.0.1/16", "10.9.0.1/24");
    let (near, routed) = (["10.0.0.2/24", docker], ["10.5.0.2/24", docker]);
    let own = ["10.0.0.1/24 fd00::1/64", vpn, docker];
    let on_lo = ["10.0.0.1/32 127.0.0.1/8"];
    for (own, far, gone, misleads) in [
        (&own[..], &near[..], "10.9.0.1:", false),
        (&own, &routed, "10.9.0.1:", false),
        (&own, &near, "172.17.0.1:", false),
        (&own, &["10.0.0.2/24", "10.9.0.2/24"], "10.9.0.1:", false),
        (&own, &["10.0.0.2/24 fd00::2/64"], "10.0.0.1:", false),
        (&own, &near, "10.0.0.1:", true),
        (&own, &routed, "10.0.0.1:", true),
        (&own, &["10.9.0.2/24"], "10.9.0.1:", true),
        (&on_lo, &["10.0.0.2/32 127.0.0.1/8"], "10.0.0.1:", true),
    ] {
        let card = Card::new(SECRET, &host(2, far));
        let left = |_, address: &Address| address.to_string().starts_with(gone);
        let found = Published::new(&host(1, own)).misleads(&card, left);
        assert_eq!(found, misleads, "{own:?} without {gone} for {far:?}");
    }
}
