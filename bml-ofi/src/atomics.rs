//! Which of libfabric's atomics bml has.

use std::ffi::c_int;

use bml::locked::{MOST_ATOMIC_BYTES, Update};
use bml::{AtomicOp, Datatype};

use crate::abi::*;
use crate::errno::{Errno, Result};

/// The three groups of calls in `fi_atomic(3)`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Plain,
    Fetch,
    Compare,
}

/// Fails with `FI_EOPNOTSUPP` unless calls of that family can do it.
pub fn update_for(family: Family, datatype: c_int, op: c_int) -> Result<Update> {
    let update = || {
        let datatype = match datatype {
            FI_INT32 => Datatype::I32,
            FI_UINT32 => Datatype::U32,
            FI_INT64 => Datatype::I64,
            FI_UINT64 => Datatype::U64,
            FI_FLOAT => Datatype::F32,
            FI_DOUBLE => Datatype::F64,
            _ => return None,
        };
        let is_float = matches!(datatype, Datatype::F32 | Datatype::F64);
        let op = match (family, op) {
            // libfabric compares floats by value, and bml by their bits.
            (Family::Compare, FI_CSWAP) if !is_float => AtomicOp::CompareSwap,
            (Family::Compare, _) => return None,
            (Family::Fetch, FI_ATOMIC_READ) => AtomicOp::Load,
            (_, FI_ATOMIC_WRITE) => AtomicOp::Swap,
            (_, FI_MIN) => AtomicOp::Min,
            (_, FI_MAX) => AtomicOp::Max,
            (_, FI_SUM) => AtomicOp::Add,
            (_, FI_PROD) => AtomicOp::Multiply,
            (_, FI_LOR) => AtomicOp::LogicalOr,
            (_, FI_LAND) => AtomicOp::LogicalAnd,
            (_, FI_LXOR) => AtomicOp::LogicalXor,
            (_, FI_BOR) => AtomicOp::Or,
            (_, FI_BAND) => AtomicOp::And,
            (_, FI_BXOR) => AtomicOp::Xor,
            _ => return None,
        };
        Update::new(op, datatype)
    };
    update().ok_or(Errno(FI_EOPNOTSUPP))
}

/// How many elements one call may have.
pub fn most_elements(update: Update) -> usize {
    MOST_ATOMIC_BYTES / update.datatype().size()
}
