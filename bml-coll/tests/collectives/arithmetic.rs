//! The reductions themselves, on any bit patterns.
#![allow(unsafe_code)]

use bml_coll::{Collective, Datatype, Limits, Op, bf16, f16};
use fastrand::Rng;

use crate::jobs;
use crate::reference::{combine, from_float, is_float};

fn patterns(rng: &mut Rng, datatype: Datatype, count: usize) -> Vec<u8> {
    let mut bytes = vec![0; count * datatype.size()];
    rng.fill(&mut bytes);
    for element in bytes.chunks_mut(datatype.size()) {
        match rng.u32(..12) {
            _ if datatype == Datatype::Bool => element[0] &= 1,
            // A NaN with a sign and a payload, or -1.
            0 => element.iter_mut().skip(1).for_each(|byte| *byte = 0xff),
            // Subnormal.
            1 => element[1..].fill(0),
            2..6 if is_float(datatype) => {
                let special = [0.0, -0.0, f64::INFINITY, -f64::INFINITY][rng.usize(..4)];
                element.copy_from_slice(&from_float(datatype, special));
            }
            _ => {}
        }
    }
    bytes
}

#[test]
fn two_ranks_get_the_references_bits_for_every_type_and_op_at_any_alignment() {
    jobs::world(2, |_, comm| {
        let mut rng = Rng::with_seed(1);
        for &datatype in Datatype::ALL {
            for &op in Op::ALL.iter().filter(|op| op.applies_to(datatype)) {
                // Each rank reduces all of so few, with the operands the other way round.
                for count in [1, 7, 33, 1001] {
                    let data = [(); 2].map(|()| patterns(&mut rng, datatype, count));
                    let skew = rng.usize(..8) + comm.rank() as usize;
                    let mut own = [&vec![0; skew][..], &data[comm.rank() as usize]].concat();
                    let call = Collective::AllReduce { op };
                    (comm.run(call, datatype, &[], &mut own[skew..], Limits::default())).unwrap();
                    assert!(
                        own[skew..] == combine(datatype, op, &data),
                        "{op} of {count} {datatype}"
                    );
                }
            }
        }
    });
}

#[test]
fn the_documented_corners_hold() {
    jobs::world(2, |_, comm| {
        fn of<T: bml_coll::Element>(comm: &bml_coll::Communicator, pair: [T; 2], op: Op) -> T {
            let mut own = [pair[comm.rank() as usize]];
            comm.all_reduce(&mut own, op).unwrap();
            own[0]
        }
        assert_eq!(of(&comm, [i8::MAX, 1], Op::Sum), i8::MIN);
        assert_eq!(of(&comm, [0.0_f32, -0.0], Op::Min).to_bits(), 0x8000_0000);
        assert_eq!(of(&comm, [0.0_f32, -0.0], Op::Max).to_bits(), 0);
        assert_eq!(of(&comm, [1.0, -f32::NAN], Op::Max).to_bits(), 0x7fc0_0000);
        assert_eq!(of(&comm, [f16::MAX; 2], Op::Sum), f16::INFINITY);
        let (odd, even) = (
            [258.0, 1.0].map(bf16::from_f32),
            [256.0, 1.0].map(bf16::from_f32),
        );
        assert_eq!(
            [odd, even].map(|it| of(&comm, it, Op::Sum).to_f32()),
            [260.0, 256.0]
        );
        assert!(of(&comm, [true, true], Op::Sum) && !of(&comm, [true, false], Op::Product));
    });
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_ranks_floating_point_mode_changes_no_result_and_is_kept() {
    use std::arch::asm;
    fn swap_mode(new: u32) -> u32 {
        let mut old = 0_u32;
        // SAFETY: between the two swaps, the test does no arithmetic of its own.
        unsafe {
            asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &raw mut old, in(reg) &raw const new)
        };
        old
    }
    // Flush to zero, read subnormals as zero, round upwards, and trap on an invalid operation.
    const STRANGE: u32 = 0x1f00 | 0x8040 | 0x4000;
    jobs::world(2, |_, comm| {
        let bits = [[1, 0x3f80_0000, 0x7f80_0000], [1, 0x3000_0000, 0xff80_0000]];
        let mut data = bits[comm.rank() as usize].map(f32::from_bits);
        let mode = if comm.rank() == 0 { STRANGE } else { 0x1f80 };
        let usual = swap_mode(mode);
        let result = comm.all_reduce(&mut data, Op::Sum);
        assert_eq!(swap_mode(usual), mode);
        result.unwrap();
        assert_eq!(data.map(f32::to_bits), [2, 0x3f80_0000, 0x7fc0_0000]);
    });
}
