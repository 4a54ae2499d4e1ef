//! Atomics on a peer's exposed memory.

use std::borrow::Cow;
use std::ffi::c_void;

use bml::locked::{Access, Incoming, MOST_ATOMIC_BYTES, Update};
use bml::{AtomicOp, Datatype};

use crate::access::{Place, perform};
use crate::argument::{addresses, bytes, overlap};
use crate::endpoint::bml_peer;
use crate::handle::{bml_endpoint, endpoint_of};
use crate::region::bml_key;
use crate::result::{Failure, Result, bml_result, guard};

/// The most bytes that the elements of one atomic may take.
pub const BML_MAX_ATOMIC_LEN: usize = 65536;

const _: () = assert!(BML_MAX_ATOMIC_LEN == MOST_ATOMIC_BYTES);

/// What an atomic does to each element: a `BML_OP_` constant.
pub type bml_atomic_op = u32;

/// Leaves it as it is. It has no operand, and must fetch.
pub const BML_OP_LOAD: bml_atomic_op = 1;
/// Replaces it with the operand.
pub const BML_OP_SWAP: bml_atomic_op = 2;
/// Integers wrap. Floats round to nearest and never trap, whatever the peer's own mode.
pub const BML_OP_ADD: bml_atomic_op = 3;
/// As `BML_OP_ADD`, for the product.
pub const BML_OP_MULTIPLY: bml_atomic_op = 4;
/// Replaces it if the operand is less.
pub const BML_OP_MIN: bml_atomic_op = 5;
/// Replaces it if the operand is greater.
pub const BML_OP_MAX: bml_atomic_op = 6;
/// Bitwise, for integers.
pub const BML_OP_AND: bml_atomic_op = 7;
/// Bitwise, for integers.
pub const BML_OP_OR: bml_atomic_op = 8;
/// Bitwise, for integers.
pub const BML_OP_XOR: bml_atomic_op = 9;
/// 1 if neither is 0, and otherwise 0.
pub const BML_OP_LOGICAL_AND: bml_atomic_op = 10;
/// 0 if both are 0, and otherwise 1.
pub const BML_OP_LOGICAL_OR: bml_atomic_op = 11;
/// 1 if just one is 0, and otherwise 0.
pub const BML_OP_LOGICAL_XOR: bml_atomic_op = 12;

/// The type of an atomic's elements: a `BML_TYPE_` constant.
pub type bml_datatype = u32;

// No operation has one of these numbers, so that swapped arguments are refused.
/// `uint32_t`.
pub const BML_TYPE_UINT32: bml_datatype = 101;
/// `int32_t`.
pub const BML_TYPE_INT32: bml_datatype = 102;
/// `uint64_t`.
pub const BML_TYPE_UINT64: bml_datatype = 103;
/// `int64_t`.
pub const BML_TYPE_INT64: bml_datatype = 104;
/// `float`.
pub const BML_TYPE_FLOAT: bml_datatype = 105;
/// `double`.
pub const BML_TYPE_DOUBLE: bml_datatype = 106;

fn op_of(op: bml_atomic_op) -> Result<AtomicOp> {
    Ok(match op {
        BML_OP_LOAD => AtomicOp::Load,
        BML_OP_SWAP => AtomicOp::Swap,
        BML_OP_ADD => AtomicOp::Add,
        BML_OP_MULTIPLY => AtomicOp::Multiply,
        BML_OP_MIN => AtomicOp::Min,
        BML_OP_MAX => AtomicOp::Max,
        BML_OP_AND => AtomicOp::And,
        BML_OP_OR => AtomicOp::Or,
        BML_OP_XOR => AtomicOp::Xor,
        BML_OP_LOGICAL_AND => AtomicOp::LogicalAnd,
        BML_OP_LOGICAL_OR => AtomicOp::LogicalOr,
        BML_OP_LOGICAL_XOR => AtomicOp::LogicalXor,
        _ => {
            let text = format_args!("`op` is {op}, which is no BML_OP_ constant");
            return Err(Failure::argument(text));
        }
    })
}

fn datatype_of(datatype: bml_datatype) -> Result<Datatype> {
    Ok(match datatype {
        BML_TYPE_UINT32 => Datatype::U32,
        BML_TYPE_INT32 => Datatype::I32,
        BML_TYPE_UINT64 => Datatype::U64,
        BML_TYPE_INT64 => Datatype::I64,
        BML_TYPE_FLOAT => Datatype::F32,
        BML_TYPE_DOUBLE => Datatype::F64,
        _ => {
            let text = format_args!("`datatype` is {datatype}, which is no BML_TYPE_ constant");
            return Err(Failure::argument(text));
        }
    })
}

/// An atomic's arguments, as they came.
struct Call {
    /// `None` for a compare-and-swap.
    op: Option<bml_atomic_op>,
    datatype: bml_datatype,
    count: usize,
    operands: *const c_void,
    expected: *const c_void,
    old: *mut c_void,
}

impl Call {
    fn update(
        op: bml_atomic_op,
        (datatype, count): (bml_datatype, usize),
        operands: *const c_void,
        old: *mut c_void,
    ) -> Self {
        Self {
            op: Some(op),
            datatype,
            count,
            operands,
            expected: std::ptr::null(),
            old,
        }
    }

    fn compare_swap(
        (datatype, count): (bml_datatype, usize),
        [expected, desired]: [*const c_void; 2],
        old: *mut c_void,
    ) -> Self {
        Self {
            op: None,
            datatype,
            count,
            operands: desired,
            expected,
            old,
        }
    }

    /// The update, and the bytes that its elements take.
    fn check(&self) -> Result<(Update, usize)> {
        let op = self.op.map_or(Ok(AtomicOp::CompareSwap), op_of)?;
        let (datatype, count) = (datatype_of(self.datatype)?, self.count);
        let update = Update::new(op, datatype).ok_or_else(|| {
            Failure::argument("floats have no bitwise operations; use an integer of the same size")
        })?;
        let most = BML_MAX_ATOMIC_LEN / datatype.size();
        if count > most {
            return Err(Failure::argument(format_args!(
                "`count` is {count}, and an atomic takes at most {most} such elements; split it"
            )));
        }
        Ok((update, count * datatype.size()))
    }

    /// # Safety
    /// The header's contract, and `old` is left alone until the atomic has ended.
    unsafe fn make(
        self,
        endpoint: Option<&bml_endpoint>,
        place: Place,
        token: Option<u64>,
    ) -> bml_result {
        guard(|| {
            let (endpoint, (update, len)) = (endpoint_of(endpoint)?, self.check()?);
            let fetches = !self.old.is_null() || update.op() == AtomicOp::Load;
            let old = fetches.then(|| bytes(self.old, len, "old")).transpose()?;
            let operand = |start, index, name| -> Result<Cow<'_, [u8]>> {
                let len = len * usize::from(index < update.op().operands());
                let range = bytes(start, len, name)?;
                // SAFETY: the header's contract. What `old` overlaps is copied before that is written.
                let operand = unsafe { &*range };
                let is_shared = old.is_some_and(|old| overlap(&addresses(old), &addresses(range)));
                Ok(match is_shared {
                    true => operand.to_vec().into(),
                    false => operand.into(),
                })
            };
            let name = self.op.map_or("desired", |_| "operands");
            let access = Access::Atomic {
                update,
                count: self.count,
                operands: &operand(self.operands, 0, name)?,
                expected: &operand(self.expected, 1, "expected")?,
                // SAFETY: the caller's promise.
                fetched: old.map(|old| unsafe { Incoming::new(old.cast(), len) }),
            };
            perform(endpoint, place, access, token)
        })
    }
}

/// Updates `count` elements of a peer's region, each atomically and with its own operand. They must
/// be aligned to their size there. Their old values go to `old` unless that is NULL, and it may be
/// `operands` itself. `bml_put` has the order and the errors.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_atomic(
    endpoint: Option<&bml_endpoint>,
    peer: bml_peer,
    key: bml_key,
    offset: u64,
    op: bml_atomic_op,
    datatype: bml_datatype,
    count: usize,
    operands: *const c_void,
    old: *mut c_void,
) -> bml_result {
    let call = Call::update(op, (datatype, count), operands, old);
    // SAFETY: the header's contract, and the atomic ends within this call.
    unsafe { call.make(endpoint, (peer, key, offset), None) }
}

/// As `bml_atomic`, but replaces each element with `desired` if its bits are those of `expected`.
/// `BML_OK` does not say whether they were: `old` does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_compare_swap(
    endpoint: Option<&bml_endpoint>,
    peer: bml_peer,
    key: bml_key,
    offset: u64,
    datatype: bml_datatype,
    count: usize,
    expected: *const c_void,
    desired: *const c_void,
    old: *mut c_void,
) -> bml_result {
    let call = Call::compare_swap((datatype, count), [expected, desired], old);
    // SAFETY: the header's contract, and the atomic ends within this call.
    unsafe { call.make(endpoint, (peer, key, offset), None) }
}

/// Starts a `bml_atomic`. The operands are copied at once. Leave `old` alone until the completion
/// with `token` is taken.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_iatomic(
    endpoint: Option<&bml_endpoint>,
    peer: bml_peer,
    key: bml_key,
    offset: u64,
    op: bml_atomic_op,
    datatype: bml_datatype,
    count: usize,
    operands: *const c_void,
    old: *mut c_void,
    token: u64,
) -> bml_result {
    let call = Call::update(op, (datatype, count), operands, old);
    // SAFETY: the caller keeps `old` as this function's documentation asks.
    unsafe { call.make(endpoint, (peer, key, offset), Some(token)) }
}

/// Starts a `bml_compare_swap`, on the terms of `bml_iatomic`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_icompare_swap(
    endpoint: Option<&bml_endpoint>,
    peer: bml_peer,
    key: bml_key,
    offset: u64,
    datatype: bml_datatype,
    count: usize,
    expected: *const c_void,
    desired: *const c_void,
    old: *mut c_void,
    token: u64,
) -> bml_result {
    let call = Call::compare_swap((datatype, count), [expected, desired], old);
    // SAFETY: the caller keeps `old` as for `bml_iatomic`.
    unsafe { call.make(endpoint, (peer, key, offset), Some(token)) }
}
