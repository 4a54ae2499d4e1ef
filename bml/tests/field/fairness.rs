//! Steady traffic gives a blocked receive no idle moment in which to let go of the endpoint.

use std::sync::mpsc;
use std::time::Duration;

use bml::Source;

use crate::TIMEOUT;
use crate::rogue::Control;

#[test]
fn a_sender_gets_its_turn_between_two_blocked_receivers() {
    let control = Control::default();
    let endpoint = control.open("rogue", &[]);
    let own = endpoint.add_peer(&endpoint.card()).unwrap();
    control.script().busy = true;
    let (endpoint, (done, finished)) = (&endpoint, mpsc::channel());
    let in_time = std::thread::scope(|scope| {
        for tag in [1, 2] {
            scope.spawn(move || endpoint.recv(Source::Any, tag, &mut []).unwrap());
        }
        scope.spawn(move || {
            for tag in std::iter::repeat_n(3, 200).chain([1, 2]) {
                std::thread::sleep(Duration::from_millis(1));
                endpoint.send(own, tag, &[]).unwrap();
            }
            done.send(()).ok();
        });
        let in_time = finished.recv_timeout(TIMEOUT).is_ok();
        control.script().busy = false;
        in_time
    });
    assert!(in_time, "the sender starved");
}
