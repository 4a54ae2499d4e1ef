//! The transport contract, over loopback.

use btl_core::conformance;
use btl_tcp::Tcp;
use mca_params::Params;

fn run(settings: &[(&str, &str)]) {
    let builder = (settings.iter()).fold(Params::builder().isolated(), |builder, (name, value)| {
        builder.set(*name, value)
    });
    conformance::run(&Tcp, &builder.load().unwrap());
}

#[test]
fn with_defaults() {
    run(&[]);
}

/// Nearly every large frame is cut, on both sides.
#[test]
fn with_small_socket_buffers() {
    run(&[("btl_tcp_sndbuf", "64k"), ("btl_tcp_rcvbuf", "128k")]);
}

#[test]
fn with_checksums_on_frames_that_are_cut() {
    run(&[
        ("btl_tcp_checksum", "always"),
        ("btl_tcp_sndbuf", "64k"),
        ("btl_tcp_rcvbuf", "128k"),
    ]);
}

#[test]
fn inside_the_fault_wrapper() {
    run(&[("bml_inject", "tcp:stall+3600s;tcp:reset+3600s")]);
}
