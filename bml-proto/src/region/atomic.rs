//! The arithmetic of atomics. Values are bits, in the low end of a `u64`.

/// What an atomic does to each element.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AtomicOp {
    /// Nothing. It has no operand.
    Load,
    /// Replaces it with the operand.
    Swap,
    /// The same, if its bits are those of a second operand.
    CompareSwap,
    /// Integers wrap.
    Add,
    /// Integers wrap.
    Multiply,
    /// Replaces it if the operand is less.
    Min,
    /// Replaces it if the operand is greater.
    Max,
    /// Bitwise, for integers.
    And,
    /// Bitwise, for integers.
    Or,
    /// Bitwise, for integers.
    Xor,
    /// 1 if neither is 0, and otherwise 0.
    LogicalAnd,
    /// 0 if both are 0, and otherwise 1.
    LogicalOr,
    /// 1 if just one is 0, and otherwise 0.
    LogicalXor,
}

impl AtomicOp {
    /// In the order of their numbers.
    #[doc(hidden)]
    pub const ALL: [Self; 13] = [
        Self::Load,
        Self::Swap,
        Self::CompareSwap,
        Self::Add,
        Self::Multiply,
        Self::Min,
        Self::Max,
        Self::And,
        Self::Or,
        Self::Xor,
        Self::LogicalAnd,
        Self::LogicalOr,
        Self::LogicalXor,
    ];

    /// How many operands it takes for each element.
    pub fn operands(self) -> usize {
        match self {
            Self::Load => 0,
            Self::CompareSwap => 2,
            _ => 1,
        }
    }
}

/// The type of an atomic's elements.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[expect(missing_docs)]
pub enum Datatype {
    U32,
    I32,
    U64,
    I64,
    F32,
    F64,
}

impl Datatype {
    /// In the order of their numbers.
    #[doc(hidden)]
    pub const ALL: [Self; 6] = [
        Self::U32,
        Self::I32,
        Self::U64,
        Self::I64,
        Self::F32,
        Self::F64,
    ];

    /// In bytes.
    pub fn size(self) -> usize {
        match self {
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }
}

/// An operation, and a type for which it is defined.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Update {
    op: AtomicOp,
    datatype: Datatype,
}

macro_rules! number {
    ($op:expr, $old:expr, $operand:expr, $zero:expr, $one:expr, $add:expr, $multiply:expr) => {{
        let (old, operand) = ($old, $operand);
        let truth = |is_true| if is_true { $one } else { $zero };
        match $op {
            AtomicOp::Add => $add(old, operand),
            AtomicOp::Multiply => $multiply(old, operand),
            AtomicOp::Min if operand < old => operand,
            AtomicOp::Max if operand > old => operand,
            AtomicOp::LogicalAnd => truth(old != $zero && operand != $zero),
            AtomicOp::LogicalOr => truth(old != $zero || operand != $zero),
            AtomicOp::LogicalXor => truth((old != $zero) != (operand != $zero)),
            _ => old,
        }
    }};
}

impl Update {
    /// `None` for a bitwise operation on floats.
    pub fn new(op: AtomicOp, datatype: Datatype) -> Option<Self> {
        let is_bitwise = matches!(op, AtomicOp::And | AtomicOp::Or | AtomicOp::Xor);
        (!(is_bitwise && datatype.is_float())).then_some(Self { op, datatype })
    }

    /// The operation.
    pub fn op(self) -> AtomicOp {
        self.op
    }

    /// The type.
    pub fn datatype(self) -> Datatype {
        self.datatype
    }

    /// The bytes of an element's operands.
    pub fn stride(self) -> usize {
        self.op.operands() * self.datatype.size()
    }

    /// Whether [`apply`](Self::apply) must run in the default floating-point mode.
    pub(super) fn computes_with_floats(self) -> bool {
        let copies = matches!(
            self.op,
            AtomicOp::Load | AtomicOp::Swap | AtomicOp::CompareSwap
        );
        self.datatype.is_float() && !copies
    }

    /// An element's new value.
    #[inline(always)]
    pub(super) fn apply(self, old: u64, operand: u64, expected: u64) -> u64 {
        use std::ops::{Add, Mul};
        macro_rules! integer {
            ($type:ty, $bits:ty) => {{
                let (add, multiply) = (<$type>::wrapping_add, <$type>::wrapping_mul);
                number!(self.op, old as $type, operand as $type, 0, 1, add, multiply) as $bits
                    as u64
            }};
        }
        macro_rules! float {
            ($type:ty, $bits:ty) => {{
                let [old, operand] = [old, operand].map(|bits| <$type>::from_bits(bits as $bits));
                let new: $type = number!(self.op, old, operand, 0.0, 1.0, Add::add, Mul::mul);
                new.to_bits().into()
            }};
        }
        match (self.op, self.datatype) {
            (AtomicOp::Load, _) => old,
            (AtomicOp::CompareSwap, _) if old != expected => old,
            (AtomicOp::Swap | AtomicOp::CompareSwap, _) => operand,
            (AtomicOp::And, _) => old & operand,
            (AtomicOp::Or, _) => old | operand,
            (AtomicOp::Xor, _) => old ^ operand,
            (_, Datatype::U32) => integer!(u32, u32),
            (_, Datatype::I32) => integer!(i32, u32),
            (_, Datatype::U64) => integer!(u64, u64),
            (_, Datatype::I64) => integer!(i64, u64),
            (_, Datatype::F32) => float!(f32, u32),
            (_, Datatype::F64) => float!(f64, u64),
        }
    }
}
