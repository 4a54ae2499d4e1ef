//! The registered memory of the transport's own buffers.

use std::sync::Arc;

use btl_core::{Fault, Span};

use super::mapping::Mapping;
use super::mr::{Mr, Permission, Segment};
use super::pd::Pd;

/// Zeroed, registered pages that a forked child does not inherit.
///
/// The device writes a buffer between its posting and its completion. The pools see to it that
/// no slice is taken of a buffer in that time.
pub(crate) struct Pages {
    // First, so that it is withdrawn before the pages are unmapped.
    mr: Mr,
    mapping: Mapping,
}

impl Pages {
    pub(crate) fn new(pd: &Arc<Pd>, len: usize, permission: Permission) -> Result<Self, Fault> {
        let mapping = Mapping::new(len)?;
        // SAFETY: the pages are unmapped only after their registration is withdrawn.
        let span = unsafe { Span::new(mapping.start(), len) };
        let mr = Mr::new(pd, span, permission)?;
        Ok(Self { mr, mapping })
    }

    pub(crate) fn segment(&self, offset: usize, len: usize) -> Segment {
        Segment::new(self.mapping.at(offset, len), len as u32, &self.mr)
    }

    pub(crate) fn bytes(&self, offset: usize, len: usize) -> &[u8] {
        // SAFETY: the range is mapped and initialised, and the device is not writing it.
        unsafe { std::slice::from_raw_parts(self.mapping.at(offset, len), len) }
    }

    pub(crate) fn bytes_mut(&mut self, offset: usize, len: usize) -> &mut [u8] {
        // SAFETY: as above, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.mapping.at(offset, len), len) }
    }
}
