//! Atomics on one number, with their types.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use bml_proto::Update;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::buffer::{Buffer, BufferMut};
use crate::{AtomicOp, Datatype, Error, ErrorKind, Result};

mod sealed {
    pub trait Sealed {}
}

/// A number that atomics work on: `u32`, `i32`, `u64`, `i64`, `f32` or `f64`.
pub trait Number:
    sealed::Sealed + Copy + Send + FromBytes + IntoBytes + Immutable + 'static
{
    /// Its type, as a value.
    const DATATYPE: Datatype;
}

macro_rules! numbers {
    ($($type:ty: $datatype:ident),*) => {$(
        impl sealed::Sealed for $type {}
        impl Number for $type {
            const DATATYPE: Datatype = Datatype::$datatype;
        }
    )*};
}
numbers!(u32: U32, i32: I32, u64: U64, i64: I64, f32: F32, f64: F64);

/// An atomic operation on one number, with its operands. [`AtomicOp`] has the details.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Atomic<T> {
    /// Leaves it as it is.
    Load,
    /// Replaces it.
    Swap(T),
    /// Replaces it with `new` if it is `expected`.
    CompareSwap {
        /// Floats are compared by their bits.
        expected: T,
        /// Its new value.
        new: T,
    },
    /// Integers wrap.
    Add(T),
    /// Keeps the lesser.
    Min(T),
    /// Keeps the greater.
    Max(T),
    /// Bitwise, for integers.
    And(T),
    /// Bitwise, for integers.
    Or(T),
    /// Bitwise, for integers.
    Xor(T),
}

impl<T: Number> Atomic<T> {
    /// The operation, its operand, and the value that it expects.
    pub(super) fn parts(&self) -> Result<(Update, &[u8], &[u8])> {
        let (op, operand) = match self {
            Self::Load => (AtomicOp::Load, None),
            Self::Swap(it) => (AtomicOp::Swap, Some(it)),
            Self::CompareSwap { new, .. } => (AtomicOp::CompareSwap, Some(new)),
            Self::Add(it) => (AtomicOp::Add, Some(it)),
            Self::Min(it) => (AtomicOp::Min, Some(it)),
            Self::Max(it) => (AtomicOp::Max, Some(it)),
            Self::And(it) => (AtomicOp::And, Some(it)),
            Self::Or(it) => (AtomicOp::Or, Some(it)),
            Self::Xor(it) => (AtomicOp::Xor, Some(it)),
        };
        let expected = match self {
            Self::CompareSwap { expected, .. } => expected.as_bytes(),
            _ => &[],
        };
        let operand = operand.map_or(&[][..], IntoBytes::as_bytes);
        Ok((update::<T>(op)?, operand, expected))
    }
}

pub(super) fn update<T: Number>(op: AtomicOp) -> Result<Update> {
    Update::new(op, T::DATATYPE).ok_or_else(|| {
        let text = format_args!("{op:?} is not defined on floats; use an integer of the same size");
        Error::new(ErrorKind::InvalidArgument, text)
    })
}

/// Holds the old value of a fetching atomic, once its request has succeeded.
#[derive(Debug)]
pub struct Fetched<T>(Vec<u8>, PhantomData<T>);

impl<T: Number> Fetched<T> {
    pub(super) fn new() -> Self {
        Self(vec![0; size_of::<T>()], PhantomData)
    }

    /// The value.
    pub fn get(&self) -> T {
        let mut value = T::new_zeroed();
        value.as_mut_bytes().copy_from_slice(&self.0);
        value
    }
}

// SAFETY: as for the vector.
unsafe impl<T: Number> Buffer for Fetched<T> {
    fn bytes(&self) -> &[u8] {
        &self.0
    }
}

// SAFETY: as for the vector.
unsafe impl<T: Number> BufferMut for Fetched<T> {
    fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}
