//! What a reduction should give, one element at a time, in wider arithmetic.

use bml_coll::{Datatype as D, Op, bf16, f16};

pub fn is_float(datatype: D) -> bool {
    matches!(datatype, D::F16 | D::BF16 | D::F32 | D::F64)
}

pub fn to_float(datatype: D, bytes: &[u8]) -> f64 {
    match datatype {
        D::F16 => f16::from_ne_bytes(bytes.try_into().unwrap()).to_f64(),
        D::BF16 => bf16::from_ne_bytes(bytes.try_into().unwrap()).to_f64(),
        D::F32 => f32::from_ne_bytes(bytes.try_into().unwrap()).into(),
        _ => f64::from_ne_bytes(bytes.try_into().unwrap()),
    }
}

/// Every NaN becomes the positive quiet one.
pub fn from_float(datatype: D, value: f64) -> Vec<u8> {
    let single = if value.is_nan() {
        f32::NAN
    } else {
        value as f32
    };
    match datatype {
        D::F16 => f16::from_f32(single).to_ne_bytes().into(),
        D::BF16 => bf16::from_f32(single).to_ne_bytes().into(),
        D::F32 => single.to_ne_bytes().into(),
        _ if value.is_nan() => f64::NAN.to_ne_bytes().into(),
        _ => value.to_ne_bytes().into(),
    }
}

fn to_integer(datatype: D, bytes: &[u8]) -> i128 {
    let mut wide = [0; 16];
    wide[..bytes.len()].copy_from_slice(bytes);
    let (value, unused) = (i128::from_le_bytes(wide), 128 - 8 * bytes.len());
    match datatype {
        D::I8 | D::I16 | D::I32 | D::I64 => value << unused >> unused,
        _ => value,
    }
}

fn combine_one(datatype: D, op: Op, a: &[u8], b: &[u8]) -> Vec<u8> {
    if is_float(datatype) {
        let (a, b) = (to_float(datatype, a), to_float(datatype, b));
        let result = match op {
            _ if a.is_nan() || b.is_nan() => f64::NAN,
            Op::Sum => a + b,
            Op::Product => a * b,
            Op::Min => std::cmp::min_by(a, b, f64::total_cmp),
            _ => std::cmp::max_by(a, b, f64::total_cmp),
        };
        return from_float(datatype, result);
    }
    let (a, b) = (to_integer(datatype, a), to_integer(datatype, b));
    let result = match op {
        Op::Sum if datatype == D::Bool => a | b,
        Op::Sum => a + b,
        Op::Product => a.wrapping_mul(b),
        Op::Min => a.min(b),
        Op::Max => a.max(b),
        Op::BitAnd => a & b,
        Op::BitOr => a | b,
        Op::BitXor => a ^ b,
    };
    result.to_le_bytes()[..datatype.size()].into()
}

/// Folds the arrays in rank order.
pub fn combine(datatype: D, op: Op, arrays: &[Vec<u8>]) -> Vec<u8> {
    let width = datatype.size();
    arrays[1..].iter().fold(arrays[0].clone(), |sum, next| {
        let pairs = sum.chunks(width).zip(next.chunks(width));
        (pairs.flat_map(|(a, b)| combine_one(datatype, op, a, b))).collect()
    })
}
