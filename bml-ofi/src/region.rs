//! Registered memory, and how a domain's peers name it.
#![allow(unsafe_code)]

use std::ffi::c_int;

use bml::locked::{Core, Exposure, QueueId, View};
use bml::{RegionKey, Rights};
use libc::iovec;

use crate::abi::*;
use crate::errno::Result;

/// What `mr_mode` has settled for a domain.
#[derive(Clone, Copy)]
pub struct Naming {
    pub provider_keys: bool,
    pub virtual_addresses: bool,
}

impl Naming {
    pub fn new(mr_mode: c_int) -> Self {
        let has = |bit| mr_mode == FI_MR_BASIC || mr_mode & bit != 0;
        Self {
            provider_keys: has(FI_MR_PROV_KEY),
            virtual_addresses: has(FI_MR_VIRT_ADDR),
        }
    }
}

/// A registration that allows remote access.
#[derive(Clone, Copy)]
pub struct Region {
    start: usize,
    len: usize,
    base: u64,
    access: u64,
}

impl Region {
    /// `None` if it is only for local use, which needs no registration here.
    ///
    /// # Safety
    /// What peers access of the memory stays valid until the region is revoked wherever it is exposed.
    pub unsafe fn new(memory: iovec, access: u64, naming: Naming) -> Option<Self> {
        let start = memory.iov_base as usize;
        (access & (FI_REMOTE_READ | FI_REMOTE_WRITE) != 0).then_some(Self {
            start,
            len: memory.iov_len,
            base: if naming.virtual_addresses {
                start as u64
            } else {
                0
            },
            access,
        })
    }

    /// Lets an endpoint's peers do what both the region and that endpoint's capabilities allow.
    pub fn expose(
        &self,
        core: &mut Core<'_>,
        key: u64,
        caps: u64,
        notices: (QueueId, u64),
    ) -> Result<()> {
        let rights = match self.access & caps & (FI_REMOTE_READ | FI_REMOTE_WRITE) {
            0 => return Ok(()),
            FI_REMOTE_READ => Rights::Read,
            FI_REMOTE_WRITE => Rights::Write,
            _ => Rights::ReadWrite,
        };
        let exposure = Exposure {
            // SAFETY: the promise that this was made with.
            view: unsafe { View::new(self.start as *mut u8, self.len) },
            rights,
            base: self.base,
            notices: Some(notices),
        };
        Ok(core.expose(RegionKey::from(key), exposure)?)
    }
}
