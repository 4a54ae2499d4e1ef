//! What the ranks must learn from each other before they can choose an algorithm. The opening sums it.

use bml::{Error, ErrorKind, Result};

use super::tuning::Route;
use crate::call::Call;
use crate::collective::Kind;
use crate::signature::mix;

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Census {
    /// A hash of each block's length is added by its sender, and subtracted by its receiver.
    balance: u64,
    /// How many ranks know of blocks with different lengths.
    uneven: u64,
    /// How many have each of the longer routes.
    striped: u64,
    other: u64,
}

impl Census {
    pub const LEN: usize = 32;

    pub fn of_route(route: Route) -> Self {
        Self {
            striped: (route == Route::Striped).into(),
            other: (route == Route::Other).into(),
            ..Self::default()
        }
    }

    pub fn of_counts(call: &Call, rank: u32, size: u32) -> Self {
        let hash = |from: u32, to: u32, len: usize| {
            mix(mix(u64::from(from) << 32 | u64::from(to)) ^ len as u64)
        };
        let (inputs, outputs, root) = (&call.input_blocks, &call.output_blocks, call.root);
        let sum = |term: &dyn Fn(u32) -> u64| (0..size).map(term).fold(0, u64::wrapping_add);
        let sent = match call.kind {
            Kind::Gather => hash(rank, root, call.input),
            Kind::Scatter if rank != root => 0,
            _ => sum(&|to| hash(rank, to, inputs.of(to).len())),
        };
        let received = match call.kind {
            Kind::Scatter => hash(root, rank, call.output),
            Kind::Gather if rank != root => 0,
            _ => sum(&|from| hash(from, rank, outputs.of(from).len())),
        };
        Self {
            balance: sent.wrapping_sub(received),
            uneven: (inputs.even().is_none() || outputs.even().is_none()).into(),
            ..Self::default()
        }
    }

    pub fn to_bytes(self) -> [u8; Self::LEN] {
        zerocopy::transmute!([self.balance, self.uneven, self.striped, self.other])
    }

    pub fn from_bytes(bytes: [u8; Self::LEN]) -> Self {
        let [balance, uneven, striped, other]: [u64; 4] = zerocopy::transmute!(bytes);
        Self {
            balance,
            uneven,
            striped,
            other,
        }
    }

    pub fn is_even(self) -> bool {
        self.uneven == 0
    }

    pub fn route(self) -> Route {
        match (self.striped, self.other) {
            (0, 0) => Route::Single,
            (_, 0) => Route::Striped,
            _ => Route::Other,
        }
    }

    /// Whether the counts of all ranks agree.
    pub fn check(self, call: &Call) -> Result<()> {
        if self.balance == 0 {
            return Ok(());
        }
        let (name, width) = (call.kind.name(), call.datatype.size());
        let (sends, expects) = (call.input / width, call.output / width);
        let text = format!(
            "mismatched calls: in {name}, some rank sends another more or fewer elements than that one \
             expects (this one sends {sends} in all, and expects {expects}); make the counts agree"
        );
        Err(Error::new(ErrorKind::InvalidArgument, text))
    }
}
