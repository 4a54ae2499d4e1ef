//! A loss fails every flush, and the close, until it is acknowledged.

use bml::{ErrorKind, PeerState};

use crate::*;

const LOST: Option<ErrorKind> = Some(ErrorKind::Unconfirmed);

/// `b` is frozen, and has been given up with a message on its way.
fn after_a_loss() -> Pair {
    let pair = Pair::new(
        "tcp",
        &[("bml_peer_timeout", "2s"), HASTY],
        &[NO_PROGRESS_THREAD, HASTY],
    );
    pair.a.send(pair.to_b, 1, b"commit").unwrap();
    eventually(|| {
        std::thread::sleep(Duration::from_millis(10));
        pair.a.status(pair.to_b).unwrap().state == PeerState::Failed
    });
    pair
}

#[test]
fn every_flush_and_close_reports_a_loss() {
    let pair = after_a_loss();
    for _ in 0..2 {
        assert_eq!(kind(pair.a.flush_peer(pair.to_b)), LOST);
        assert_eq!(kind(pair.a.flush()), LOST);
        let mut asked = pair.a.begin_confirm(pair.to_b).unwrap();
        assert_eq!(pair.a.poll_confirm(&mut asked).and_then(kind), LOST);
    }
    assert_eq!([(); 2].map(|()| kind(pair.a.close())), [LOST; 2]);
}

#[test]
fn adding_the_peer_acknowledges_a_loss_only_once_it_is_reported() {
    let pair = after_a_loss();
    pair.a.add_peer(&pair.b.card()).unwrap();
    assert_eq!(kind(pair.a.flush()), LOST);
    pair.a.add_peer(&pair.b.card()).unwrap();
    assert_eq!((kind(pair.a.flush()), kind(pair.a.close())), (None, None));
}

#[test]
fn removing_the_peer_acknowledges_a_loss() {
    let pair = after_a_loss();
    assert_eq!(kind(pair.a.remove_peer(pair.to_b)), LOST);
    assert_eq!((kind(pair.a.flush()), kind(pair.a.close())), (None, None));
}

#[test]
fn a_dropped_send_that_was_refused_is_a_loss() {
    let pair = Pair::new("sm", &[("bml_max_operations", "1")], &[]);
    let filler = pair.a.irecv(pair.to_b, 0, Vec::new());
    drop(pair.a.isend(pair.to_b, 1, vec![0; LARGE]));
    drop(filler);
    assert_eq!(kind(pair.a.flush()), LOST);
}
