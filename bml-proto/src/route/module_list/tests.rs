use super::*;
use crate::route::fixtures::{failed, hex, lo, module_list, openib, sm, tcp};

#[test]
fn golden_bytes() {
    let module_list = module_list(7, [tcp("eth0", "10.0.0.1/24")]);
    let fields = [
        "080000000000078080400001", // version, host, replay limit, revision, count
        "0374637004657468300000",   // component, name, fabric, host_only
        "0100000a000001a01f18",     // addresses
        "6464e8070000",             // ranking
        "8080048020808020ffffffff0fffffffff0f000000ff00000000", // limits
        "0002",                     // what was left out, reach
        "000000",                   // state, since, service
        "0000",                     // hostname, rank
    ];
    assert_eq!(hex(&module_list.encode()), fields.concat());
    assert_eq!(ModuleList::decode(&module_list.encode()), Ok(module_list));
}

#[test]
fn a_hostname_from_a_peer_is_short_and_safe_to_print() {
    let mut sent = module_list(7, [sm()]);
    sent.identity.hostname = format!("a\x1b[2J{}", "é".repeat(200));
    let got = ModuleList::decode(&sent.to_wire()).unwrap().identity;
    assert!(got.hostname.starts_with("a?[2Jé") && got.hostname.len() <= 64);
}

#[test]
fn long_causes_are_shortened_and_nothing_else_is() {
    let mut module = openib("mlx5_0:1", "10.8.0.1/24 fd08::1/64");
    module.state = ModuleState::Lost("é".repeat(5000));
    let bytes = module_list(1, vec![module.clone(); 32]).encode();
    assert!(bytes.len() <= ModuleList::MAX_ENCODED);
    let decoded = ModuleList::decode(&bytes).unwrap();
    assert_eq!(decoded.modules.len(), 32);
    for got in decoded.modules {
        assert_eq!(got.info, module.info);
        assert!(
            matches!(got.state, ModuleState::Lost(c) if c.starts_with("éé") && c.ends_with("..."))
        );
    }
}

#[test]
fn a_trimmed_module_list_is_what_peers_see() {
    let addresses = ["fd00::1/64"; 9].join(" ");
    let mut own = module_list(1, vec![tcp(&"n".repeat(200), &addresses); 40]);
    let bytes = own.encode();
    own.trim();
    assert_eq!(own.modules.len(), 32);
    assert_eq!(ModuleList::decode(&bytes), Ok(own));
}

#[test]
fn values_that_the_engine_cannot_use_are_refused() {
    let spoilers: [fn(&mut ModuleDescriptor); 6] = [
        |m| m.info.limits.max_frame = Limits::MIN_FRAME - 1,
        |m| m.info.limits.max_frame = Limits::MAX_FRAME + 1,
        |m| m.info.limits.chunk = 0,
        |m| m.info.addresses.clear(),
        |m| m.component.clear(),
        |m| *m = tcp("eth0", "10.0.0.1/33"),
    ];
    for spoil in spoilers {
        let mut module = lo();
        spoil(&mut module);
        let decoded = ModuleList::decode(&module_list(1, [module]).encode());
        assert!(matches!(decoded, Err(ModuleListError::Malformed(_))));
    }
    let crowded = ModuleList::decode(&module_list(1, vec![sm(); 33]).to_wire());
    assert_eq!(
        crowded,
        Err(ModuleListError::Malformed("it has too many modules"))
    );
}

#[test]
fn only_the_exact_bytes_decode() {
    let mut bytes = module_list(1, [sm(), failed(lo())]).encode();
    assert!((0..bytes.len()).all(|len| ModuleList::decode(&bytes[..len]).is_err()));
    bytes.push(0);
    assert_eq!(
        ModuleList::decode(&bytes),
        Err(ModuleListError::Malformed("bytes follow its end"))
    );
    bytes[0] = 1;
    assert_eq!(ModuleList::decode(&bytes), Err(ModuleListError::Version(1)));
}

#[test]
fn text_cannot_steer_a_terminal() {
    let mut module = tcp("eth\x1b[2J", "10.0.0.1/24");
    module.state = ModuleState::Failed("a\nb\u{202e}".to_owned());
    let decoded = ModuleList::decode(&module_list(1, [module]).encode()).unwrap();
    assert_eq!(decoded.modules[0].label(), "tcp:eth?[2J");
    assert_eq!(decoded.modules[0].failure(), Some("a?b?"));
}
