//! The types of elements and the reductions, by their names in Python.

use bml_coll::{Datatype, Op};
use pyo3::prelude::*;

use crate::error;

const DATATYPES: [(&str, Datatype); 13] = [
    ("float32", Datatype::F32),
    ("float64", Datatype::F64),
    ("bfloat16", Datatype::BF16),
    ("float16", Datatype::F16),
    ("int64", Datatype::I64),
    ("int32", Datatype::I32),
    ("int16", Datatype::I16),
    ("int8", Datatype::I8),
    ("uint64", Datatype::U64),
    ("uint32", Datatype::U32),
    ("uint16", Datatype::U16),
    ("uint8", Datatype::U8),
    ("bool", Datatype::Bool),
];

const OPS: [(&str, Op); 7] = [
    ("sum", Op::Sum),
    ("product", Op::Product),
    ("min", Op::Min),
    ("max", Op::Max),
    ("band", Op::BitAnd),
    ("bor", Op::BitOr),
    ("bxor", Op::BitXor),
];

fn find<T: Copy>(py: Python<'_>, what: &str, table: &[(&str, T)], name: &str) -> PyResult<T> {
    let found = table.iter().find(|(known, _)| *known == name);
    found.map(|&(_, value)| value).ok_or_else(|| {
        let known = Vec::from_iter(table.iter().map(|&(known, _)| known)).join(", ");
        error::invalid(
            py,
            format!("there is no {what} {name:?}; use one of {known}"),
        )
    })
}

pub fn datatype(py: Python<'_>, name: &str) -> PyResult<Datatype> {
    find(py, "dtype", &DATATYPES, name)
}

pub fn op(py: Python<'_>, name: &str) -> PyResult<Op> {
    find(py, "op", &OPS, name)
}

fn name_of(datatype: Datatype) -> &'static str {
    let found = DATATYPES.iter().find(|(_, known)| *known == datatype);
    found.map_or("another type", |(name, _)| name)
}

/// What a buffer says that it holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Element {
    Number(Datatype),
    /// Pairs of this type.
    Complex(Datatype),
    /// Bytes that can be moved, but not reduced.
    Opaque,
    /// Addresses of Python objects, which mean nothing to another process.
    Object,
}

impl Element {
    pub fn describe(self, size: usize) -> String {
        match self {
            Self::Number(datatype) => name_of(datatype).to_owned(),
            Self::Complex(_) => format!("complex{}", 8 * size),
            Self::Opaque | Self::Object => format!("items of {size} bytes"),
        }
    }

    /// Reads a format of the buffer protocol.
    pub fn of(format: &[u8], size: usize) -> Self {
        use Datatype::*;
        const NATIVE: u8 = if cfg!(target_endian = "little") {
            b'<'
        } else {
            b'>'
        };
        let code = match format {
            [b'@' | b'=' | b'^' | NATIVE, code @ ..] | code => code,
        };
        let signed = matches!(code, b"b" | b"h" | b"i" | b"l" | b"q" | b"n");
        let unsigned = matches!(code, b"B" | b"H" | b"I" | b"L" | b"Q" | b"N");
        Self::Number(match (code, size) {
            (b"f", 4) => F32,
            (b"d", 8) => F64,
            (b"e", 2) => F16,
            (b"?", 1) => Bool,
            (_, 1) if signed => I8,
            (_, 2) if signed => I16,
            (_, 4) if signed => I32,
            (_, 8) if signed => I64,
            (_, 1) if unsigned => U8,
            (_, 2) if unsigned => U16,
            (_, 4) if unsigned => U32,
            (_, 8) if unsigned => U64,
            (b"Zf", 8) => return Self::Complex(F32),
            (b"Zd", 16) => return Self::Complex(F64),
            _ if has_objects(format) => return Self::Object,
            _ => return Self::Opaque,
        })
    }
}

/// The names of a record's fields stand between colons.
fn has_objects(format: &[u8]) -> bool {
    let mut codes = format.split(|&byte| byte == b':').step_by(2);
    codes.any(|codes| codes.contains(&b'O'))
}
