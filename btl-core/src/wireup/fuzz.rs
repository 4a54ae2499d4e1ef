//! The entry for the fuzzer: two ends shake hands while a script tampers with what they say.

use std::collections::VecDeque;
use std::time::Duration;

use super::greeting;
use super::key::Signature;
use super::message::Codec;
use super::{Action, Admission, Link, RailId, Wireup};
use crate::{Conn, EndpointId, Fault};

const IDS: [EndpointId; 2] = [EndpointId::new(1), EndpointId::new(2)];
const SECRETS: [[u8; 16]; 2] = [[1; 16], [2; 16]];
const MAX_STEPS: usize = 24;

const DIAL: u8 = 0;
const DELIVER: u8 = 2;
const RESIGN: u8 = 4;
const DAMAGE: u8 = 6;
const BREAK: u8 = 8;
const END_EPOCH: u8 = 10;
const WAIT: u8 = 12;

/// Valid scripts. Each step is an action plus the side that takes it, a length and that many bytes.
pub fn seeds() -> Vec<Vec<u8>> {
    let round = [DELIVER + 1, 0, DELIVER, 0];
    let signed_again = [RESIGN + 1, 1, 0, RESIGN, 2, 0, 0];
    vec![
        [&[DIAL, 0][..], &round, &round, &round].concat(),
        [&[DIAL, 0, DIAL + 1, 0][..], &round.repeat(5)].concat(),
        [
            &[DIAL, 2, 0, 0][..],
            &signed_again,
            &signed_again,
            &[END_EPOCH, 0, WAIT, 0],
        ]
        .concat(),
    ]
}

struct TwoEnds {
    ends: [Wireup; 2],
    /// The frames on their way to each end.
    inboxes: [VecDeque<(Link, Vec<u8>)>; 2],
    dials: u32,
    now: Duration,
}

/// Runs a script, and gives the number of times that an end took a connection as a rail.
pub fn run(mut script: &[u8]) -> usize {
    let end = |side: usize| {
        let mut end = Wireup::new(IDS[side], SECRETS[side], [3; 16], Duration::from_secs(1));
        end.admit(IDS[1 - side], SECRETS[1 - side]);
        end.set_module_list(b"modules".into());
        end
    };
    let mut both = TwoEnds {
        ends: [end(0), end(1)],
        inboxes: Default::default(),
        dials: 0,
        now: Duration::ZERO,
    };
    let mut rails = 0;
    for _ in 0..MAX_STEPS {
        let [action, len, rest @ ..] = script else {
            break;
        };
        let mask;
        (mask, script) = rest.split_at(rest.len().min(usize::from(*len)));
        both.step(action & !1, usize::from(action & 1), mask);
        rails += both.follow(0) + both.follow(1);
    }
    rails
}

impl TwoEnds {
    fn step(&mut self, action: u8, side: usize, mask: &[u8]) {
        match action {
            DIAL => self.dial(side, mask),
            DELIVER | RESIGN | DAMAGE | BREAK => self.deliver(action, side, mask),
            END_EPOCH => self.ends[side].end_epoch(IDS[1 - side], !mask.is_empty()),
            WAIT => {
                self.now += Duration::from_millis(600);
                self.ends[side].handle_timeout(self.now);
            }
            _ => {}
        }
    }

    fn dial(&mut self, side: usize, mask: &[u8]) {
        let rail = RailId {
            peer: IDS[1 - side],
            local: 0,
            remote: 0,
        };
        let link = Link {
            module: 0,
            conn: Conn(self.dials),
        };
        self.dials += 1;
        let mut offer = self.ends[side].offer(rail, false);
        // The mask alters the signed part, which is signed again, and then perhaps the signature.
        let (body, signature) = mask.split_at(mask.len().min(greeting::SIGNED_LEN));
        flip(&mut offer.greeting, body);
        offer.greeting = greeting::sign(offer.greeting, &offer.key);
        flip(&mut offer.greeting[greeting::SIGNED_LEN..], signature);

        let greeting = offer.greeting;
        self.ends[side].handle_dialled(link, offer, self.now + Duration::from_secs(1));
        let card_secret = |_| Some(SECRETS[side]);
        match self.ends[1 - side].handle_incoming(link, greeting, card_secret, self.now) {
            Admission::Accept => self.ends[side].handle_connected(link, self.now),
            _ => self.ends[side].handle_broken(link, Fault::failed("turned down")),
        }
    }

    fn deliver(&mut self, action: u8, side: usize, mask: &[u8]) {
        let Some((link, mut frame)) = self.inboxes[side].pop_front() else {
            return;
        };
        let end = &mut self.ends[side];
        match (action, end.table().get(link)) {
            (BREAK, _) => return end.handle_broken(link, Fault::failed("reset")),
            (RESIGN, Some(shake)) => sign_again(&mut frame, mask, &shake.incoming_codec()),
            (DAMAGE, _) => flip(&mut frame, mask),
            _ => {}
        }
        end.handle_frame(link, &frame, self.now);
    }

    fn follow(&mut self, side: usize) -> usize {
        let mut rails = 0;
        while let Some(action) = self.ends[side].poll_action() {
            match action {
                Action::Send(link, frame) => self.inboxes[1 - side].push_back((link, frame)),
                Action::Up { link, .. } => {
                    self.inboxes[1 - side].push_back((link, vec![1]));
                    rails += 1;
                }
                _ => {}
            }
        }
        rails
    }
}

fn flip(bytes: &mut [u8], mask: &[u8]) {
    bytes
        .iter_mut()
        .zip(mask)
        .for_each(|(byte, bits)| *byte ^= bits);
}

/// Alters a message as only a holder of the key could. The mask's first byte alters its length.
fn sign_again(frame: &mut Vec<u8>, mask: &[u8], codec: &Codec<'_>) {
    frame.truncate(frame.len().saturating_sub(size_of::<Signature>()));
    if let [length, mask @ ..] = mask {
        frame.resize(frame.len() ^ usize::from(*length), 0);
        flip(frame, mask);
    }
    codec.append_signature(frame);
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_seeds_get_past_the_signature() {
        let rails: Vec<_> = super::seeds().iter().map(|seed| super::run(seed)).collect();
        assert_eq!(rails, [2, 2, 1]);
    }
}
