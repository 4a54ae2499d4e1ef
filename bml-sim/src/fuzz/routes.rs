//! Cards, module lists and the rounds of agreement.

use bml_boot::Gathered;
use btl_core::{Address, Host, Limits, ModuleInfo, Ranking};

use bml_proto::Card;
use bml_proto::route::agreement::{Advert, AgreementError, Contribution, Decline, Modex, Scope};
use bml_proto::route::module_list::{ModuleDescriptor, ModuleList, ModuleState};
use bml_proto::route::pairing;

const RANKS: u32 = 3;
/// The rank whose part in one round is the input.
const LIAR: u32 = 1;

fn module_list(host: u8) -> ModuleList {
    let ip = |ip: std::net::IpAddr, prefix| Address::Ip {
        socket: (ip, 4000).into(),
        prefix,
    };
    let module = |component: &str, name: &str, addresses, exclusivity| {
        let (ranking, limits) = (Ranking::new(exclusivity, 1, 1), Limits::new(4096, 1024));
        let mut info = ModuleInfo::new(name.to_owned(), addresses, ranking, limits);
        info.host_only = matches!(name, "sm" | "lo");
        ModuleDescriptor::new(component.to_owned(), info)
    };
    let v6 = [0xfd00, 0, 0, 0, 0, 0, 0, u16::from(host)];
    let ethernet = vec![ip([10, 0, 0, host].into(), 24), ip(v6.into(), 64)];
    ModuleList {
        host: Host::from_bytes([host; 6]),
        replay_limit: 1 << 20,
        revision: 0,
        identity: Default::default(),
        modules: vec![
            module(
                "openib",
                "ib0:1",
                vec![ip([10, 8, 0, host].into(), 16)],
                1024,
            ),
            module("sm", "sm", vec![Address::Opaque(Vec::new())], 65535),
            module("tcp", "eth0", ethernet, 100),
            module("tcp", "lo", vec![ip([127, 0, 0, 1].into(), 8)], 100),
        ],
    }
}

/// Valid cards.
pub fn card_seeds() -> Vec<[u8; Card::LEN]> {
    let mut only_ipv6 = module_list(2);
    only_ipv6.modules[2].info.addresses.remove(0);
    let mut too_many = module_list(2);
    (too_many.modules[2].info.addresses).extend((32..36).map(|byte| Address::Ip {
        socket: (std::net::Ipv6Addr::from([byte; 16]), 4000).into(),
        prefix: 64,
    }));
    [module_list(1), only_ipv6, too_many]
        .iter()
        .map(|own| Card::new([7; 16], own).to_bytes())
        .collect()
}

/// Treats `bytes` as a card, and works out how to dial it.
pub fn card(bytes: &[u8]) {
    let Ok(card) = Card::from_bytes(bytes) else {
        return;
    };
    assert_eq!(card.to_bytes(), bytes);
    let own = module_list(1);
    let guessed = card.contacts_like(&module_list(2), &own);
    for contact in card.first_contacts(&own).into_iter().chain(guessed) {
        assert!(usize::from(contact.local) < own.modules.len());
        assert!(usize::from(contact.remote) < ModuleList::MAX_MODULES);
    }
}

/// Valid inputs for [`modex`].
pub fn modex_seeds() -> Vec<Vec<u8>> {
    let mut seeds = vec![[&[0][..], &module_list(2).encode()].concat()];
    agree(|round, part| seeds.push([&[round][..], part].concat())).expect("an honest job agrees");
    seeds
}

/// The first byte says what the rest is: 0 a module list, or 1 to 3 a rank's part in that round. Gives
/// all the text that the job would print.
pub fn modex(bytes: &[u8]) -> Vec<String> {
    let outcome = match bytes {
        [0, encoded @ ..] => return ModuleList::decode(encoded).map_or(Vec::new(), plan_with),
        [wanted @ 1..=3, forged @ ..] => agree(|round, part| {
            if round == *wanted {
                *part = forged.to_vec();
            }
        }),
        _ => return Vec::new(),
    };
    outcome.unwrap_or_else(|error| vec![error.to_string()])
}

fn plan_with(theirs: ModuleList) -> Vec<String> {
    assert!(ModuleList::decode(&theirs.encode()).is_ok());
    let ours = module_list(1);
    let (low, high) = (btl_core::EndpointId::new(1), btl_core::EndpointId::new(2));
    let there = pairing::plan((low, &ours), (high, &theirs));
    let back = pairing::plan((high, &theirs), (low, &ours));
    assert!(there.into_iter().map(|rail| rail.mirrored()).eq(back));
    let their_card = Card::new([7; 16], &theirs);
    assert_eq!(Card::from_bytes(&their_card.to_bytes()), Ok(their_card));
    card(&their_card.to_bytes());
    // As when the list comes in an introduction.
    let mut contacts = bml_proto::card::contacts_of(&theirs, &ours);
    contacts.extend(their_card.contacts_like(&theirs, &ours));
    assert!(
        contacts
            .iter()
            .all(|it| usize::from(it.local) < ours.modules.len())
    );
    vec![pairing::why_unreachable(&ours, &theirs)]
}

/// Runs a job in which the liar's openib fails, and lets `tamper` at its part in each round.
fn agree(mut tamper: impl FnMut(u8, &mut Vec<u8>)) -> Result<Vec<String>, AgreementError> {
    let mut gather = |round, mut parts: Vec<Vec<u8>>| {
        tamper(round, &mut parts[LIAR as usize]);
        Gathered::from_iter(parts)
    };
    let host = |rank: u32| rank.min(1) as u8 + 1;
    let adverts = gather(
        1,
        (0..RANKS)
            .map(|rank| advert(rank, &module_list(host(rank))))
            .collect(),
    );
    let modexes = (0..RANKS).map(|rank| Modex::gather(rank, RANKS, &adverts));
    let modexes = modexes.collect::<Result<Vec<_>, _>>()?;

    let claim = |(rank, modex): (u32, &Modex)| {
        let mut own = module_list(host(rank));
        if rank == LIAR {
            own.modules[0].state = ModuleState::Failed("no memory".to_owned());
        }
        modex.claims(&own, &mut |_, remote| rank != LIAR || remote.name != "lo")
    };
    let claims = gather(2, (0..).zip(&modexes).map(claim).collect());
    let drafts = modexes.into_iter().map(|modex| modex.reduce(&claims));
    let mut drafts = drafts.collect::<Result<Vec<_>, _>>()?;

    let reports = gather(3, drafts.iter().map(|draft| draft.report()).collect());
    let draft = drafts.swap_remove(0);
    let mut text = draft.warnings();
    let agreement = draft.confirm(&reports)?;
    text.extend(agreement.fallbacks().iter().map(ToString::to_string));
    text.extend((0..RANKS).map(|rank| agreement.reason(rank)));
    Ok(text)
}

fn advert(rank: u32, module_list: &ModuleList) -> Vec<u8> {
    let offer = Contribution {
        caller: None,
        secret: [rank as u8; 16],
        module_list: module_list.encode(),
        scope: Scope::Pair,
        declines: vec![Decline {
            component: "x".to_owned(),
            cause: "y".to_owned(),
            failed: true,
        }],
        warnings: vec!["z".to_owned()],
    };
    Advert {
        size: RANKS,
        hostname: format!("node{rank}"),
        offer: Ok(offer),
    }
    .encode(rank)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_seeds_are_valid() {
        for seed in card_seeds() {
            assert!(Card::from_bytes(&seed).is_ok());
            card(&seed);
        }
        let honest = agree(|_, _| {}).unwrap();
        let seeds = modex_seeds();
        assert_eq!(modex(&seeds[0]).len(), 1);
        assert!(seeds[1..].iter().all(|seed| modex(seed) == honest));
    }
}
