#![allow(unsafe_code)]

use std::sync::atomic::Ordering::Relaxed;

use super::*;

fn view_of(bytes: &mut [u8]) -> View {
    // SAFETY: each test keeps the bytes, and leaves them alone, while it uses the view.
    unsafe { View::new(bytes.as_mut_ptr(), bytes.len()) }
}

#[repr(align(8))]
struct Aligned<const N: usize>([u8; N]);

#[test]
fn copies_touch_their_range_alone_whatever_its_alignment() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        let most = [20, 3000][rng.usize(..2)];
        let mut memory = Vec::from_iter((0..most + 16).map(|_| rng.u8(..)));
        let mut model = memory.clone();
        let (first, len) = (rng.usize(..16), rng.usize(..most));
        let offset = rng.usize(..=len);
        let bytes = Vec::from_iter((0..rng.usize(..=len - offset)).map(|_| rng.u8(..)));
        let region = view_of(&mut memory[first..first + len]);
        region.part(offset, bytes.len()).unwrap().write(&bytes);
        model[first + offset..][..bytes.len()].copy_from_slice(&bytes);

        let from = rng.usize(..=len);
        let mut seen = vec![0; rng.usize(..=len - from)];
        region.part(from, seen.len()).unwrap().read(&mut seen);
        assert_eq!(seen, model[first + from..][..seen.len()]);
        assert_eq!(memory, model);
    }
}

/// The new value and the old, of an element that has a neighbour in its word.
fn apply<const N: usize>(op: AtomicOp, datatype: Datatype, values: [[u8; N]; 3]) -> [u8; N] {
    let mut memory = Aligned([0xee; 24]);
    let at = 16 - N;
    memory.0[at..16].copy_from_slice(&values[0]);
    let (update, mut old) = (Update::new(op, datatype).unwrap(), Vec::new());
    let element = view_of(&mut memory.0).part(at, N).unwrap();
    let operands = &values[1..].as_flattened()[..update.stride()];
    element.update(update, operands, |it| old.extend_from_slice(it));
    assert_eq!(old, values[0]);
    assert!((memory.0[..at].iter().chain(&memory.0[16..])).all(|byte| *byte == 0xee));
    memory.0[at..16].try_into().unwrap()
}

#[test]
fn integers_wrap_and_keep_their_sign() {
    use AtomicOp::*;
    macro_rules! check {
        ($type:ty, $datatype:expr) => {
            let mut rng = fastrand::Rng::with_seed(2);
            for _ in 0..500 {
                let mut any = || [0, 1, <$type>::MAX, rng.u64(..) as $type][rng.usize(..4)];
                let (old, new, other) = (any(), any(), any());
                for (op, right) in [
                    (Load, old),
                    (Swap, new),
                    (CompareSwap, if old == other { new } else { old }),
                    (Add, old.wrapping_add(new)),
                    (Multiply, old.wrapping_mul(new)),
                    (Min, old.min(new)),
                    (Max, old.max(new)),
                    (And, old & new),
                    (Or, old | new),
                    (Xor, old ^ new),
                    (LogicalAnd, (old != 0 && new != 0).into()),
                    (LogicalOr, (old != 0 || new != 0).into()),
                    (LogicalXor, ((old == 0) ^ (new == 0)).into()),
                ] {
                    let got = apply(op, $datatype, [old, new, other].map(<$type>::to_le_bytes));
                    assert_eq!(<$type>::from_le_bytes(got), right, "{old} {op:?} {new}");
                }
            }
        };
    }
    check!(u32, Datatype::U32);
    check!(i32, Datatype::I32);
    check!(u64, Datatype::U64);
    check!(i64, Datatype::I64);
}

#[test]
fn floats_are_summed_as_floats() {
    let double = |op, a: f64, b: f64| {
        f64::from_le_bytes(apply(op, Datatype::F64, [a, b, 0.0].map(f64::to_le_bytes)))
    };
    assert_eq!(double(AtomicOp::Add, 0.1, 0.2), 0.1 + 0.2);
    assert_eq!(double(AtomicOp::Min, -1.0, -2.0), -2.0);
    assert_eq!(double(AtomicOp::Max, 1.0, f64::NAN), 1.0);
    assert_eq!(double(AtomicOp::LogicalOr, -0.0, 0.0), 0.0);
    let single = apply(
        AtomicOp::Multiply,
        Datatype::F32,
        [1.5, -4.0, 0.0].map(f32::to_le_bytes),
    );
    assert_eq!(f32::from_le_bytes(single), -6.0);
    assert!(Update::new(AtomicOp::Xor, Datatype::F32).is_none());
}

#[test]
fn atomics_and_neighbouring_puts_lose_none_of_the_owner_s_updates() {
    const ROUNDS: u64 = 200_000;
    let mut memory = Aligned([0; 8]);
    let view = view_of(&mut memory.0);
    let add = Update::new(AtomicOp::Add, Datatype::U32).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| (0..ROUNDS).for_each(|_| _ = view.word(0).unwrap().fetch_add(1, Relaxed)));
        for round in 0..ROUNDS {
            (view.part(0, 4).unwrap()).update(add, &1u32.to_le_bytes(), |_| ());
            view.part(7, 1).unwrap().write(&[round as u8]);
        }
    });
    assert_eq!(u64::from_le_bytes(memory.0) as u32, 2 * ROUNDS as u32);
}

#[test]
fn each_refusal_has_its_cause() {
    let mut memory = Aligned([0; 32]);
    let (mut regions, key) = (Regions::default(), RegionKey::from(7));
    let mut exposure = Exposure::new(view_of(&mut memory.0), Rights::Read);
    exposure.base = 1000;
    regions.add(key, exposure).unwrap();
    assert!(regions.add(key, exposure).is_err());
    let check = |regions: &Regions, offset, len, rights, alignment| {
        let checked = regions.check((Location { key, offset }, len), rights, alignment);
        checked.err()
    };
    assert_eq!(check(&regions, 1000, 32, Rights::Read, 8), None);
    assert_eq!(check(&regions, 1032, 0, Rights::Read, 1), None);
    for (offset, len) in [
        (999, 1),
        (1001, 32),
        (1033, 0),
        (1008, u64::MAX),
        (u64::MAX, 2),
    ] {
        let refusal = check(&regions, offset, len, Rights::Read, 1);
        assert_eq!(refusal, Some(Refusal::OutOfRange));
    }
    let misaligned = check(&regions, 1004, 8, Rights::Read, 8);
    assert_eq!(misaligned, Some(Refusal::Misaligned));
    for rights in [Rights::Write, Rights::ReadWrite] {
        assert_eq!(check(&regions, 1000, 8, rights, 8), Some(Refusal::Denied));
    }
    assert!(regions.remove(key).is_some());
    let stale = check(&regions, 1000, 8, Rights::Read, 1);
    assert_eq!(stale, Some(Refusal::UnknownKey));
}
