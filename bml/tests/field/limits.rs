//! What happens past the limits on modules and on pending handshakes.

use bml::RailState;

use crate::counting::measure;
use crate::rogue::Control;
use crate::{NO_PROGRESS_THREAD, Pair, open};

#[test]
fn modules_past_the_thirty_second_are_not_used() {
    let open = || {
        let control = Control::default();
        control.script().modules = Some(40);
        control.open("rogue", &[])
    };
    let pair = Pair::new(open(), open());
    pair.settle();
    pair.carry(&vec![5; 4 << 20]);
    let rails = pair.a.status(pair.to_b).unwrap().rails;
    let index = |name: &str| name["rogue:".len()..].parse::<u32>().unwrap();
    assert_eq!(rails.len(), 16);
    assert!(rails.iter().all(|rail| index(&rail.local) < 32));
}

#[test]
fn handshakes_past_the_limit_are_turned_down_and_the_rest_expire() {
    let control = Control::default();
    let pair = Pair::new(
        open("rogue", &[NO_PROGRESS_THREAD]),
        control.open("rogue", &[NO_PROGRESS_THREAD]),
    );
    // Only `a` dials, so `b` hears a greeting that it will take again.
    let mut send = pair.a.isend(pair.to_b, 1, Vec::new());
    pair.drive_until(|| send.test() && pair.b.peek(bml::Source::Any, 1).unwrap().is_some());

    control.script().callers = 3000;
    let allocated = measure(|| pair.drive_until(|| control.script().pending > 0));
    assert_eq!(control.script().pending, 1024);
    assert!(allocated.largest < 1 << 20, "{allocated:?}");
    pair.carry(b"the rail that is up still works");

    pair.drive_until(|| control.script().pending == 0);
    let rail = &pair.b.status(pair.to_a).unwrap().rails[0];
    assert_eq!((rail.state, &rail.last_fault), (RailState::Active, &None));
}
