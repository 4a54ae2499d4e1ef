//! Puts, gets and atomics between endpoints in one process, over each transport that needs no device.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use bml::{
    Atomic, AtomicOp, Endpoint, ErrorKind, Params, Peer, Region, RegionKey, RemoteRegion, Rights,
};

fn open(settings: &[(&str, &str)]) -> Endpoint {
    let builder = Params::builder().isolated().set("btl_tcp_if_include", "lo");
    let params =
        (settings.iter()).fold(builder, |builder, (name, value)| builder.set(*name, value));
    Endpoint::with_params(&params.load().unwrap()).unwrap()
}

/// The owner of the regions makes no call while the origin works on them.
struct Pair<'a> {
    origin: &'a Endpoint,
    owner: &'a Endpoint,
    peer: Peer,
}

impl<'a> Pair<'a> {
    fn expose(&self, bytes: Vec<u8>, rights: Rights) -> (Region<Vec<u8>>, RemoteRegion<'a>) {
        let region = self.owner.expose(bytes, rights).unwrap();
        let key = RegionKey::from_bytes(region.key().to_bytes());
        (region, self.origin.remote(self.peer, key))
    }
}

fn on_each_transport(test: impl Fn(&Pair<'_>)) {
    for transport in ["tcp", "sm", "self"] {
        let settings = [("btl", transport), ("btl_tcp_checksum", "always")];
        let (origin, other) = (&open(&settings), &open(&settings));
        let owner = if transport == "self" { origin } else { other };
        let peer = origin.add_peer(&owner.card()).unwrap();
        test(&Pair {
            origin,
            owner,
            peer,
        });
        let status = origin.status(peer).unwrap();
        assert!(status.rails.iter().all(|rail| rail.component == transport));
        assert_eq!(status.failovers, 0);
        assert!(origin.next_event().is_none_or(|event| panic!("{event:?}")));
        origin.close().unwrap();
        other.close().unwrap();
    }
}

fn pattern(len: usize, seed: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed as u64).fill(&mut bytes);
    bytes
}

fn kind<T: std::fmt::Debug>(result: bml::Result<T>) -> ErrorKind {
    result.unwrap_err().kind()
}

#[test]
fn every_length_is_put_and_got_at_an_odd_offset() {
    on_each_transport(|pair| {
        let (region, remote) = pair.expose(vec![0; (1 << 22) + 16], Rights::ReadWrite);
        for len in (0..=22).flat_map(|power| [(1 << power) - 1, 1 << power, (1 << power) + 1]) {
            let (bytes, mut seen) = (pattern(len, len), vec![0; len + 1]);
            remote.put(3, &bytes).unwrap();
            region.read(3, &mut seen).unwrap();
            assert!(seen[..len] == bytes, "{len}");
            let bytes = pattern(len, len + 1);
            region.write(3, &bytes).unwrap();
            remote.get(3, &mut seen[..len]).unwrap();
            assert!(seen[..len] == bytes, "{len}");
        }
        assert_eq!(region.revoke()[..3], [0; 3]);
    });
}

#[test]
fn a_refusal_has_its_cause_and_harms_nothing() {
    on_each_transport(|pair| {
        let (region, remote) = pair.expose(vec![0; 1 << 20], Rights::ReadWrite);
        let (_kept, read_only) = pair.expose(vec![0; 8], Rights::Read);
        let (_kept, write_only) = pair.expose(vec![0; 8], Rights::Write);
        let guess = (pair.origin).remote(pair.peer, (u64::from(region.key()) ^ 1).into());
        let add = Atomic::Add(1u64);
        assert_eq!(kind(guess.put(0, &[1])), ErrorKind::UnknownKey);
        assert_eq!(
            kind(remote.put(1, &vec![1; 1 << 20])),
            ErrorKind::OutOfRange
        );
        assert_eq!(
            kind(remote.get(u64::MAX, &mut [0; 2])),
            ErrorKind::OutOfRange
        );
        assert_eq!(kind(remote.atomic(4, add)), ErrorKind::Misaligned);
        assert_eq!(kind(read_only.put(0, &[1])), ErrorKind::Denied);
        assert_eq!(kind(write_only.get(0, &mut [0])), ErrorKind::Denied);
        assert_eq!(kind(write_only.fetch_atomic(0, add)), ErrorKind::Denied);
        assert_eq!(
            kind(remote.atomic(0, Atomic::Or(1.0))),
            ErrorKind::InvalidArgument
        );
        let too_many = remote.accumulate(0, AtomicOp::Add, &[1u64; 8193]);
        assert_eq!(kind(too_many), ErrorKind::InvalidArgument);
        write_only.atomic(0, add).unwrap();
        assert_eq!(read_only.fetch_atomic(0, Atomic::<u64>::Load).unwrap(), 0);

        assert_eq!(kind(region.write(1 << 20, &[1])), ErrorKind::OutOfRange);
        assert_eq!(kind(region.atomic_u64(4)), ErrorKind::Misaligned);
        assert!(region.revoke().iter().all(|byte| *byte == 0));
        assert_eq!(kind(remote.put(0, &[1])), ErrorKind::UnknownKey);
    });
}

#[test]
fn one_flush_reports_a_refusal_that_nobody_waited_for() {
    on_each_transport(|pair| {
        let (region, remote) = pair.expose(vec![0; 8], Rights::ReadWrite);
        drop(remote.iput(1, vec![1; 8]));
        (0..10_000).for_each(|_| drop(remote.iatomic(0, Atomic::Add(1u64))));
        assert_eq!(kind(pair.origin.flush()), ErrorKind::OutOfRange);
        assert_eq!(region.atomic_u64(0).unwrap().load(Relaxed), 10_000);
        pair.origin.flush().unwrap();
        pair.origin.send(pair.peer, 0, b"not held up").unwrap();
    });
}

#[test]
fn atomics_are_atomic_with_the_owner_s_own() {
    on_each_transport(|pair| {
        let (region, remote) = pair.expose(vec![0; 16], Rights::ReadWrite);
        let (counter, done) = (region.atomic_u64(0).unwrap(), AtomicBool::new(false));
        let own = std::thread::scope(|scope| {
            let owner = scope.spawn(|| {
                let add = || (!done.load(Relaxed)).then(|| counter.fetch_add(1, Relaxed));
                std::iter::from_fn(add).count() as u64
            });
            let adds =
                Vec::from_iter((0..5000).map(|_| remote.ifetch_atomic(0, Atomic::Add(1u64))));
            let olds = adds
                .into_iter()
                .map(|add| add.wait())
                .map(|(result, old)| result.map(|()| old.get()));
            let olds = olds.collect::<bml::Result<Vec<_>>>();
            done.store(true, Relaxed);
            assert!(olds.unwrap().is_sorted_by(|a, b| a < b));
            owner.join().unwrap()
        });
        assert_eq!(counter.load(Relaxed), own + 5000);

        let swap = |expected, new| remote.fetch_atomic(8, Atomic::CompareSwap { expected, new });
        assert_eq!([swap(1, 5).unwrap(), swap(0, -5).unwrap()], [0; 2]);
        assert_eq!(region.fetch_atomic(8, Atomic::Min(-7)).unwrap(), -5);
    });
}

#[test]
fn floats_accumulate() {
    on_each_transport(|pair| {
        let (region, remote) = pair.expose(vec![0; 64 << 10], Rights::Write);
        let values = Vec::from_iter((0..8192).map(|index| f64::from(index) / 4.0));
        (0..3).for_each(|_| remote.accumulate(0, AtomicOp::Add, &values).unwrap());
        let bytes = region.revoke();
        let sums = bytes.as_chunks().0.iter().map(|it| f64::from_le_bytes(*it));
        assert!(sums.eq(values.iter().map(|value| 3.0 * value)));
    });
}

#[test]
fn a_flag_is_seen_only_after_the_bytes_that_were_put_before_it() {
    const LEN: usize = 1 << 20;
    on_each_transport(|pair| {
        let (region, remote) = pair.expose(vec![0; 8 + LEN], Rights::Write);
        let mut seen = vec![0; LEN];
        for round in 1..20 {
            drop(remote.iput(8, vec![round; LEN]));
            drop(remote.iatomic(0, Atomic::Swap(u64::from(round))));
            while region.atomic_u64(0).unwrap().load(Acquire) != round.into() {
                std::thread::yield_now();
            }
            region.read(8, &mut seen).unwrap();
            assert!(seen.iter().all(|byte| *byte == round));
        }
    });
}

#[test]
fn an_owner_that_writes_during_long_transfers_fails_no_checksum() {
    const LEN: usize = 2 << 20;
    on_each_transport(|pair| {
        let (region, remote) = pair.expose(vec![0; LEN], Rights::ReadWrite);
        std::thread::scope(|scope| {
            let origin = scope.spawn(|| {
                let mut bytes = vec![0; LEN];
                for _ in 0..20 {
                    remote.get(0, &mut bytes).unwrap();
                    remote.put(0, &bytes).unwrap();
                }
            });
            let mut rng = fastrand::Rng::with_seed(4);
            while !origin.is_finished() {
                region.write(rng.usize(..LEN), &[rng.u8(..)]).unwrap();
            }
        });
    });
}

#[test]
fn nothing_touches_a_buffer_that_is_revoked_under_traffic() {
    on_each_transport(|pair| {
        let mut refused = 0;
        for len in [64, 100_000, 1 << 20] {
            let (region, remote) = pair.expose(vec![0; 16 * len], Rights::ReadWrite);
            let begin = |part: usize| remote.iput((part % 16 * len) as u64, vec![1; len]);
            let mut puts = Vec::from_iter((0..32).map(begin));
            puts.remove(0).wait().0.unwrap();
            let mut bytes = region.revoke();
            bytes.fill(2);
            puts.push(begin(0));
            for error in puts.into_iter().filter_map(|put| put.wait().0.err()) {
                assert_eq!(error.kind(), ErrorKind::UnknownKey);
                refused += 1;
            }
            assert!(bytes.iter().all(|byte| *byte == 2));
        }
        assert!(refused >= 3);
    });
}

#[test]
fn closing_finishes_our_operations_and_fails_those_that_come_too_late() {
    let (origin, owner) = (open(&[]), open(&[]));
    let region = owner.expose(vec![0; 4 << 20], Rights::ReadWrite).unwrap();
    let remote = origin.remote(origin.add_peer(&owner.card()).unwrap(), region.key());
    drop(remote.iput(0, vec![1; 4 << 20]));
    drop(remote.iget(0, vec![0; 4 << 20]));
    drop(remote.iatomic(0, Atomic::Xor(3u32)));
    origin.close().unwrap();
    assert_eq!(
        region.fetch_atomic(0, Atomic::<u32>::Load).unwrap(),
        0x0101_0102
    );

    let late = open(&[]);
    let remote = late.remote(late.add_peer(&owner.card()).unwrap(), region.key());
    remote.put(0, &[7]).unwrap();
    owner.close().unwrap();
    assert_eq!(kind(remote.put(0, &[8])), ErrorKind::PeerClosed);
    assert_eq!(region.revoke()[0], 7);
}
