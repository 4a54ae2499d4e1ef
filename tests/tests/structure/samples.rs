//! The rules, tried on small crates.

use std::path::Path;

use crate::rules::{circles, io_in_protocols, stray_impls};
use crate::source::Crate;

fn sample(files: &[(&str, &str)]) -> Crate {
    let read = |path: &Path| {
        let (_, text) = files.iter().find(|(name, _)| Path::new(name) == path)?;
        Some(text.to_string())
    };
    Crate::load(Path::new("lib.rs"), &read)
}

#[test]
fn a_circle_is_shown_edge_by_edge() {
    let krate = sample(&[
        ("lib.rs", "mod a; mod b; mod c; mod d;"),
        ("a.rs", "use crate::b::B; pub struct A;"),
        ("b.rs", "pub struct B;\nuse crate::{c::C, d::D};"),
        ("c/mod.rs", "pub struct C(super::a::A);"),
        ("d.rs", "pub struct D;"),
    ]);
    let expected = "3 files import each other in a circle:
    a.rs:1 -> b.rs (crate::b::B)
    b.rs:2 -> c/mod.rs (crate::c::C)
    c/mod.rs:1 -> a.rs (super::a::A)";
    assert_eq!(circles(&krate), [expected]);
}

#[test]
fn every_way_to_name_an_item_counts() {
    for (text, expected) in [
        ("use crate::Renamed;", 1),
        ("use crate::a::{self}; fn f() { a::A::new(); }", 1),
        ("use crate::*; fn f(_: Renamed) {}", 1),
        ("fn f() { use super::a::A as _; }", 1),
        ("fn f() { assert!(crate::a::A::ok()); }", 1),
        ("fn f() { crate::a(); }", 1),
        ("fn f() { crate::shout!(); }", 1),
        ("fn f(_: crate::a::MadeByMacro) {}", 1),
        ("pub use crate::a::A;", 1),
        ("mod tests { use super::super::a::A; }", 1),
        ("/// See [`crate::a::A`].\nfn f() {}", 0),
        ("use crate::*; fn f(a: u8) { assert!(a > x.shout); }", 0),
        ("use other::a::A;", 0),
    ] {
        let a =
            "use crate::b::B; pub struct A; pub fn a() {} #[macro_export] macro_rules! shout {}";
        let krate = sample(&[
            ("lib.rs", "mod a; mod b; pub use a::{A as Renamed, a};"),
            ("a.rs", a),
            ("b.rs", &format!("pub struct B; {text}")),
        ]);
        assert_eq!(circles(&krate).len(), expected, "{text}");
    }
}

#[test]
fn a_parent_imports_its_child_only_by_using_it() {
    for (text, expected) in [
        ("mod child; pub use child::Child;", 0),
        ("mod child; pub(crate) use self::child::*;", 0),
        ("#[cfg(test)] mod child; use child::Child;", 0),
        ("mod child; use child::Child;", 1),
        ("mod child; fn f(_: child::Child) {}", 1),
        ("mod child; pub use child::Child; fn f(_: Child) {}", 1),
    ] {
        let krate = sample(&[
            ("lib.rs", &format!("struct Parent; {text}")),
            ("child.rs", "pub struct Child(super::Parent);"),
        ]);
        assert_eq!(circles(&krate).len(), expected, "{text}");
    }
}

#[test]
fn only_trait_impls_may_be_away_from_their_type() {
    let krate = sample(&[
        ("lib.rs", "mod a; mod b; pub use a::A;"),
        ("a.rs", "pub struct A<T>(T); impl A<u8> {}"),
        ("b.rs", "use crate::A; impl Drop for A {}\nimpl<T> A<T> {}"),
    ]);
    assert_eq!(stray_impls(&krate), ["b.rs:2: `impl A` belongs in a.rs"]);
}

#[test]
fn only_the_protocol_modules_are_kept_from_io() {
    let krate = sample(&[
        ("lib.rs", "mod path; mod protocol; mod transports;"),
        ("path.rs", "/// No `Instant`.\nuse std::time::Instant as T;"),
        ("protocol.rs", "mod eager;"),
        ("protocol/eager.rs", "fn f() { tracing::warn!(); }"),
        ("transports.rs", "use btl_core::Module;"),
    ]);
    let expected = [
        "path.rs:2: protocol code names `Instant`",
        "protocol/eager.rs:1: protocol code names `tracing`",
    ];
    assert_eq!(io_in_protocols(&krate), expected);
}
