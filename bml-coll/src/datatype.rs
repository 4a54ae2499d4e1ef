//! The types of elements, and the ways of combining them.

use std::fmt;
use std::str::FromStr;

use bml::{Error, ErrorKind};
use half::{bf16, f16};

/// A type that collectives can carry and reduce. It is sealed.
pub trait Element: Copy + Send + Sync + 'static + sealed::Sealed {
    /// Its name at run time.
    const DATATYPE: Datatype;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! datatypes {
    ($($variant:ident $type:ident,)*) => {
        /// An [`Element`] type, chosen at run time. Its text is Rust's name for the type.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        pub enum Datatype {
            $(#[doc = concat!("`", stringify!($type), "`")] $variant,)*
        }

        impl Datatype {
            /// Every one.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The bytes in one element.
            pub const fn size(self) -> usize {
                match self {
                    $(Self::$variant => size_of::<$type>(),)*
                }
            }

            const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => stringify!($type),)*
                }
            }
        }

        $(
            impl sealed::Sealed for $type {}
            impl Element for $type {
                const DATATYPE: Datatype = Datatype::$variant;
            }
        )*
    };
}

datatypes! {
    I8 i8, U8 u8, I16 i16, U16 u16, I32 i32, U32 u32, I64 i64, U64 u64,
    F16 f16, BF16 bf16, F32 f32, F64 f64, Bool bool,
}

/// How a reduction combines two elements.
///
/// Integers wrap. Floats round to nearest at each step, and any NaN that results is the positive quiet
/// one. For `bool`, sum and maximum are *or*, and product and minimum are *and*.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Op {
    /// `sum`
    Sum,
    /// `product`
    Product,
    /// `min`. It is NaN if either element is, and -0 is less than +0.
    Min,
    /// `max`, with the same rules.
    Max,
    /// `band`, which is not for floats.
    BitAnd,
    /// `bor`, which is not for floats.
    BitOr,
    /// `bxor`, which is not for floats.
    BitXor,
}

impl Op {
    /// Every one.
    pub const ALL: &[Self] = &[
        Self::Sum,
        Self::Product,
        Self::Min,
        Self::Max,
        Self::BitAnd,
        Self::BitOr,
        Self::BitXor,
    ];

    /// Whether elements of this type can be combined so.
    pub const fn applies_to(self, datatype: Datatype) -> bool {
        use Datatype::{BF16, F16, F32, F64};
        !(matches!(self, Self::BitAnd | Self::BitOr | Self::BitXor)
            && matches!(datatype, F16 | BF16 | F32 | F64))
    }

    const fn name(self) -> &'static str {
        ["sum", "product", "min", "max", "band", "bor", "bxor"][self as usize]
    }
}

macro_rules! named {
    ($type:ident, $what:literal) => {
        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.name())
            }
        }

        impl FromStr for $type {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self, Error> {
                let all = || Self::ALL.iter().copied();
                all().find(|it| it.name() == text).ok_or_else(|| {
                    let names = all().map(Self::name).collect::<Vec<_>>().join(", ");
                    let text = format!("there is no {} {text:?}; use one of {names}", $what);
                    Error::new(ErrorKind::InvalidArgument, text)
                })
            }
        }
    };
}

named!(Datatype, "datatype");
named!(Op, "reduction");
