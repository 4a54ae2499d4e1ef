//! The memory that its owners have exposed, and may change at any time.

use btl_core::Span;

use crate::simulator::memory::{self, overlap};

/// Each span, with whether its owner does keep changing it.
#[derive(Default)]
pub struct Exposed(Vec<(Span, bool)>);

impl Exposed {
    pub fn add(&mut self, span: Span, is_churned: bool) {
        self.0.push((span, is_churned));
    }

    pub fn remove(&mut self, span: Span) {
        self.0.retain(|(other, _)| !overlap(*other, span));
    }

    pub(super) fn overlaps(&self, span: Span) -> bool {
        self.0.iter().any(|(other, _)| overlap(*other, span))
    }

    /// The owners' threads run for a moment.
    pub(super) fn churn(&self) {
        (self.0.iter().filter(|it| it.1)).for_each(|(span, _)| memory::churn(*span));
    }
}
