use super::*;
use crate::route::fixtures::{failed, hex, lo, module_list, openib, sm, tcp};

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
        "03",
        "30313233343536373839616263646566",
        "000000000007",
        "04410a0000010fa0", // tcp, module 2
        "34010a0800010fa0", // openib, module 0
        "8027",             // sm, module 1
        "04630fa0",         // tcp on loopback, module 3
        &"00".repeat(19),
    ];
    assert_eq!(hex(&card.to_bytes()), fields.concat());
    // The start of `printf 0123456789abcdef | sha256sum`.
    assert_eq!(card.id().to_string(), "9f9f5111f7b27a78");
    assert_eq!(format!("{card:?}"), "Card { id: 9f9f5111f7b27a78, .. }");
}

#[test]
fn another_host_gets_every_component_and_a_second_tcp_rail_despite_a_bridge() {
    assert_eq!(
        contacts(&node(1), &node(2)),
        [
            "ib0:1 > 10.8.0.2:4000",
            "eth0 > 10.0.0.2:4000",
            "eth1 > 10.1.0.2:4000"
        ]
    );
}

#[test]
fn the_same_host_uses_loopback_for_tcp() {
    assert_eq!(
        contacts(&node(1), &node(1)),
        ["sm > ", "ib0:1 > 10.8.0.1:4000", "lo > 127.0.0.1:4000"]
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
        "lo > 127.0.0.1:4000",
        "eth0 > 10.0.0.2:4000",
        "eth1 > 10.1.0.2:4000",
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
        ["eth0 > 10.0.0.2:4000", "eth1 > 10.1.0.2:4000"]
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
