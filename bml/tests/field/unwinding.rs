//! A panic under the endpoint's lock hands buffers back, so no transport may outlive it.

use std::panic::catch_unwind;

use bml::ErrorKind;

use crate::rogue::Control;
use crate::{NO_PROGRESS_THREAD, TIMEOUT, open};

#[test]
fn a_panic_in_one_transport_shuts_the_others() {
    let control = Control::default();
    let (a, b) = (
        control.open("rogue,sm", &[NO_PROGRESS_THREAD]),
        open("sm", &[]),
    );
    let (to_b, to_a) = (
        a.add_peer(&b.card()).unwrap(),
        b.add_peer(&a.card()).unwrap(),
    );
    a.send(to_b, 0, b"hello").unwrap();
    a.flush().unwrap();
    control.script().panics = true;
    assert!(catch_unwind(|| a.recv_timeout(to_b, 0, &mut [0; 8], TIMEOUT)).is_err());
    let gone = b.recv_timeout(to_a, 1, &mut [], TIMEOUT).unwrap_err();
    assert_eq!(gone.kind(), ErrorKind::PeerFailed);
    assert!(catch_unwind(|| a.flush()).is_err());
}
