//! Makes queue pairs, and finds how much the device can send inline.

use std::sync::Arc;

use btl_core::Fault;

use crate::verbs::{Cq, Pd, Qp, QpShape, Srq};

/// The step by which the inline size is lowered until the device takes it.
const INLINE_STEP: u32 = 16;

pub(super) struct QpFactory {
    pd: Arc<Pd>,
    max_inline: u32,
    /// The device has made a queue pair with that size.
    inline_settled: bool,
}

impl QpFactory {
    pub(super) fn new(pd: Arc<Pd>, max_inline: u32) -> Self {
        Self {
            pd,
            max_inline,
            inline_settled: false,
        }
    }

    pub(super) fn pd(&self) -> &Arc<Pd> {
        &self.pd
    }

    pub(super) fn into_pd(self) -> Arc<Pd> {
        self.pd
    }

    /// The longest inline send on the queue pairs that have been made.
    pub(super) fn max_inline(&self) -> u32 {
        self.max_inline
    }

    /// No verb tells the inline limit, so the first queue pair finds it by trying.
    pub(super) fn create(
        &mut self,
        cq: &Arc<Cq>,
        shared: Option<&Arc<Srq>>,
        sends: u32,
        receives: u32,
    ) -> Result<Qp, Fault> {
        let mut shape = QpShape {
            sends,
            receives,
            shared,
            inline: self.max_inline,
        };
        loop {
            match Qp::new(&self.pd, cq, shape) {
                Ok(qp) => {
                    (self.max_inline, self.inline_settled) = (shape.inline, true);
                    return Ok(qp);
                }
                Err(fault) if self.inline_settled || shape.inline == 0 => return Err(fault),
                Err(_) => shape.inline = (shape.inline - 1) / INLINE_STEP * INLINE_STEP,
            }
        }
    }
}
