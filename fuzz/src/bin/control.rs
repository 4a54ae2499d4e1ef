//! What comes over a control socket or from `/proc`, and every form in which a reply is shown.
#![no_main]

use std::time::Duration;

use bml::control::{EndpointReport, ProcessReport, Seat, WaitKind, Waiting, fuzz};
use bml::{End, Endpoint, Trouble, TroubleKind};

/// It has a peer with the rails of its card, and nothing is dialled.
fn report() -> ProcessReport {
    let (own, other) = (Endpoint::open().unwrap(), Endpoint::open().unwrap());
    let mut peer = own.status(own.add_peer(&other.card()).unwrap()).unwrap();
    (peer.host, peer.rank) = (Some("b".to_owned()), Some(1));
    let trouble = Trouble::new(TroubleKind::Silent, End::Unknown, "no answer");
    for rail in &mut peer.rails {
        (rail.remote, rail.trouble) = (Some(rail.local.clone()), Some(trouble.clone()));
    }
    let mut wait = Waiting::new(WaitKind::Receive, Some(1), Duration::from_secs(9));
    (wait.tag, wait.context) = (Some((7, 0)), Some("group".to_owned()));
    let (job, rank, size) = ("job".to_owned(), 0, 2);
    let mut endpoint = EndpointReport {
        seat: Some(Seat { job, rank, size }),
        waits: vec![wait],
        down_ports: vec![("tcp:eth1".to_owned(), trouble)],
        ..EndpointReport::default()
    };
    endpoint.totals.add_peer(&peer);
    endpoint.peers.push((1, peer));
    ProcessReport {
        endpoints: vec![endpoint],
        ..ProcessReport::default()
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let files = [
        "0: 00000002 00000000 00010000 0001 01 71 @bml-control-00000000000000ff\n",
        "7 (a) T 1 7",
        "python\0a.py\0RANK=1\0MASTER_ADDR=a\0MASTER_PORT=1\0",
    ];
    (fuzz::seeds(report())
        .into_iter()
        .chain(files.map(Vec::from)))
    .collect()
}

libfuzzer_sys::fuzz_target!(init: bml_fuzz::seed(seeds()), |bytes: &[u8]| {
    if let Some((report, metrics)) = fuzz::parse(bytes) {
        bml_fuzz::assert_printable(&metrics);
        assert!(metrics.lines().all(|it| it.starts_with("bml_") || it.starts_with("# ")));
        bml_fuzz::assert_printable(&bml_cli::render_status(report));
    }
});
