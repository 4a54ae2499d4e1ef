//! Tests that need a verbs device, and that add, break and remove devices as they go.
//!
//! `tests/guest/openib.sh` runs them, one at a time, in a guest with a fresh device on `d0`.

/// Declares tests that `cargo test` lists as ignored, with the reason.
macro_rules! guest_tests {
    ($($(#[$doc:meta])* fn $name:ident() $body:block)*) => {$(
        $(#[$doc])*
        #[test]
        #[ignore = "SKIPPED: needs an RDMA device; `tests/run tests/guest/openib.sh` provides one"]
        fn $name() {
            crate::guest::require();
            $body
        }
    )*};
}

mod allocation;
mod conformance;
mod device;
mod flood;
mod forking;
mod guest;
mod injected;
mod lifetime;
mod listening;
mod memory;
mod node;
mod queues;
#[cfg(all(feature = "openib", not(feature = "openib-dlopen")))]
mod writes;

/// The script picks the build that lists this test.
#[cfg(any(feature = "openib", feature = "openib-dlopen"))]
#[test]
fn built_with_verbs() {
    let components = btl_core::components();
    assert!(components.iter().any(|c| c.name() == "openib"));
}
