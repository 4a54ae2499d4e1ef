//! The loops that combine two arrays, which the compiler vectorises.
//!
//! Every one is commutative to the bit, on any processor, so two ranks that combine each other's data
//! get the same. For floats that takes one NaN for all, since hardware keeps the payload of whichever
//! operand comes first. They work on bytes, so buffers need no alignment.
#![allow(unsafe_code)]

use half::f16;
use half::slice::HalfFloatSliceExt;
use zerocopy::IntoBytes;

use crate::datatype::{Datatype, Op};
use crate::float_mode::in_default_mode;

/// Replaces each element of `into` by its combination with the one in `with`.
#[inline]
pub(crate) fn reduce(datatype: Datatype, op: Op, into: &mut [u8], with: &[u8]) {
    in_default_mode(|| {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            // SAFETY: the processor has the feature.
            return unsafe { with_avx2(datatype, op, into, with) };
        }
        portable(datatype, op, into, with);
    });
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
#[inline(never)]
fn with_avx2(datatype: Datatype, op: Op, into: &mut [u8], with: &[u8]) {
    any(datatype, op, into, with);
}

#[inline(never)]
fn portable(datatype: Datatype, op: Op, into: &mut [u8], with: &[u8]) {
    any(datatype, op, into, with);
}

/// Applies a function of two numbers of a type to the arrays.
macro_rules! each {
    ($type:ty, $into:ident, $with:ident, |$a:ident, $b:ident| $result:expr) => {
        for (into, with) in $into.as_chunks_mut().0.iter_mut().zip($with.as_chunks().0) {
            let ($a, $b) = (<$type>::from_ne_bytes(*into), <$type>::from_ne_bytes(*with));
            *into = $result.to_ne_bytes();
        }
    };
}

/// The four operations on a float type, each of which gives the bits of its result.
macro_rules! float_ops {
    ($module:ident, $type:ty, $bits:ty, $nan:literal) => {
        mod $module {
            #[inline(always)]
            fn canonical(value: $type) -> $bits {
                if value.is_nan() {
                    $nan
                } else {
                    value.to_bits()
                }
            }

            #[inline(always)]
            pub fn sum(a: $type, b: $type) -> $bits {
                canonical(a + b)
            }

            #[inline(always)]
            pub fn product(a: $type, b: $type) -> $bits {
                canonical(a * b)
            }

            // The two choices differ only between zeros, where the sign bits then decide.
            #[inline(always)]
            pub fn min(a: $type, b: $type) -> $bits {
                let (one, other) = (if a < b { a } else { b }, if b < a { b } else { a });
                let least = one.to_bits() | other.to_bits();
                if a.is_nan() | b.is_nan() { $nan } else { least }
            }

            #[inline(always)]
            pub fn max(a: $type, b: $type) -> $bits {
                let (one, other) = (if a > b { a } else { b }, if b > a { b } else { a });
                let greatest = one.to_bits() & other.to_bits();
                if a.is_nan() | b.is_nan() {
                    $nan
                } else {
                    greatest
                }
            }
        }
    };
}

float_ops!(single, f32, u32, 0x7fc0_0000);
float_ops!(double, f64, u64, 0x7ff8_0000_0000_0000);

#[inline(always)]
fn any(datatype: Datatype, op: Op, into: &mut [u8], with: &[u8]) {
    // Only the order of integers depends on their sign.
    macro_rules! integers {
        ($signed:ty, $unsigned:ty, $is_signed:expr) => {
            match (op, $is_signed) {
                (Op::Sum, _) => each!($unsigned, into, with, |a, b| a.wrapping_add(b)),
                (Op::Product, _) => each!($unsigned, into, with, |a, b| a.wrapping_mul(b)),
                (Op::Min, true) => each!($signed, into, with, |a, b| a.min(b)),
                (Op::Min, false) => each!($unsigned, into, with, |a, b| a.min(b)),
                (_, true) => each!($signed, into, with, |a, b| a.max(b)),
                (_, false) => each!($unsigned, into, with, |a, b| a.max(b)),
            }
        };
    }
    macro_rules! floats {
        ($ops:ident, |$function:ident| $apply:expr) => {
            floats!($ops, $function, $apply, Op::Sum => sum, Op::Product => product, Op::Min => min, _ => max)
        };
        ($ops:ident, $function:ident, $apply:expr, $($op:pat => $name:ident),*) => {
            match op {
                $($op => {
                    let $function = $ops::$name;
                    $apply
                })*
            }
        };
    }
    use Datatype as D;
    match (datatype, op) {
        (D::Bool, Op::Sum | Op::Max | Op::BitOr) => each!(u8, into, with, |a, b| (a | b).min(1)),
        (D::Bool, Op::BitXor) => each!(u8, into, with, |a, b| a.min(1) ^ b.min(1)),
        (D::Bool, _) => each!(u8, into, with, |a, b| a.min(b).min(1)),
        (_, Op::BitAnd) => each!(u8, into, with, |a, b| a & b),
        (_, Op::BitOr) => each!(u8, into, with, |a, b| a | b),
        (_, Op::BitXor) => each!(u8, into, with, |a, b| a ^ b),
        (D::I8 | D::U8, _) => integers!(i8, u8, datatype == D::I8),
        (D::I16 | D::U16, _) => integers!(i16, u16, datatype == D::I16),
        (D::I32 | D::U32, _) => integers!(i32, u32, datatype == D::I32),
        (D::I64 | D::U64, _) => integers!(i64, u64, datatype == D::I64),
        (D::F32, _) => floats!(single, |f| each!(f32, into, with, |a, b| f(a, b))),
        (D::F64, _) => floats!(double, |f| each!(f64, into, with, |a, b| f(a, b))),
        (D::F16, _) => floats!(single, |f| through_f32(into, with, f)),
        (D::BF16, _) => floats!(single, |f| each!(u16, into, with, |a, b| round_to_bf16(f(
            widen_bf16(a),
            widen_bf16(b)
        )))),
    }
}

// `half` converts bf16 with branches, which do not vectorise.
#[inline(always)]
fn widen_bf16(bits: u16) -> f32 {
    f32::from_bits(u32::from(bits) << 16)
}

/// To nearest, and ties to even. The one NaN that can come has no low bits to carry.
#[inline(always)]
fn round_to_bf16(bits: u32) -> u16 {
    (bits.wrapping_add(0x7fff + (bits >> 16 & 1)) >> 16) as u16
}

/// For f16, whose conversions `half` does with the processor's instructions, a slice at a time.
#[inline(always)]
fn through_f32(into: &mut [u8], with: &[u8], function: impl Fn(f32, f32) -> u32) {
    const BLOCK: usize = 256;
    let (mut narrow, mut a, mut b) = ([f16::ZERO; BLOCK], [0.0; BLOCK], [0.0; BLOCK]);
    for (into, with) in into.chunks_mut(2 * BLOCK).zip(with.chunks(2 * BLOCK)) {
        let count = into.len() / 2;
        let (narrow, a, b) = (&mut narrow[..count], &mut a[..count], &mut b[..count]);
        narrow.as_mut_bytes().copy_from_slice(into);
        narrow.convert_to_f32_slice(a);
        narrow.as_mut_bytes().copy_from_slice(with);
        narrow.convert_to_f32_slice(b);
        for (a, b) in a.iter_mut().zip(b) {
            *a = f32::from_bits(function(*a, *b));
        }
        narrow.convert_from_f32_slice(a);
        into.copy_from_slice(narrow.as_bytes());
    }
}
