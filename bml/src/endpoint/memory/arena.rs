//! The one sparse memory file that holds all of a process's shareable allocations.
//!
//! A seal against writing would also forbid giving freed pages back. So peers get a second,
//! read-only descriptor instead, which takes `/proc` to open.

use std::collections::{BTreeMap, VecDeque};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bml_host::Descriptor;
use btl_core::{Extent, Span};
use rustix::fs::{self, FallocateFlags, MemfdFlags, Mode, OFlags, SealFlags};
use rustix::io::{Errno, Result};
use rustix::process::{Resource, getrlimit};

use super::pages::Pages;
use super::range_lock;

/// Only pages that are touched take memory.
const FILE_LEN: u64 = 1 << 46;

/// Present while there is an allocation.
static ARENA: Mutex<Option<Arena>> = Mutex::new(None);

pub(super) fn lock() -> MutexGuard<'static, Option<Arena>> {
    ARENA.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) struct Arena {
    /// Not a `Descriptor`, since a forked child needs it for a moment. `fork` closes it there.
    file: OwnedFd,
    read_only: Arc<Descriptor>,
    len: u64,
    /// By address.
    blocks: BTreeMap<usize, Block>,
    /// The start and end of each range of the file that may hold data.
    taken: BTreeMap<u64, u64>,
    /// The search for room goes down from here. The kernel places mappings downwards too, so
    /// neighbours merge, and count once against `vm.max_map_count`.
    cursor: u64,
    /// The starts of freed ranges that a forked child may still be reading.
    freed: VecDeque<u64>,
    /// The kernel does not overcommit, so touching a page that is not reserved could raise SIGBUS.
    strict: bool,
    /// Tells a child that was made without running the fork handlers.
    pid: u32,
}

pub(super) struct Block {
    pub span: Span,
    pub offset: u64,
    /// `bml_fork_copy_limit` of the endpoint that allocated it.
    pub copy_limit: u64,
    /// A child maps it, and there is no telling when that child has gone.
    pub kept: bool,
}

/// Zeroed pages that a peer can map. [`release`] them before they are dropped.
pub(super) fn allocate(len: usize, copy_limit: u64) -> Result<(Pages, Extent)> {
    let mut slot = lock();
    let arena = match &mut *slot {
        Some(arena) if arena.pid != std::process::id() => return Err(Errno::PERM),
        Some(arena) => arena,
        none => none.insert(Arena::new()?),
    };
    let allocated = arena.allocate(len, copy_limit);
    slot.take_if(|arena| arena.blocks.is_empty());
    allocated
}

/// Gives the memory back to the system. In a forked child the pages are no part of an arena.
pub(super) fn release(pages: &Pages) {
    let mut slot = lock();
    if let Some(arena) = slot.as_mut().filter(|it| it.pid == std::process::id())
        && let Some(block) = arena.blocks.remove(&pages.span().start().addr())
    {
        if !block.kept && !arena.discard(block.offset) {
            arena.freed.push_back(block.offset);
        }
        arena.discard_freed();
        slot.take_if(|arena| arena.blocks.is_empty());
    }
}

/// Opens the file anew, for reading only.
pub(super) fn reopen(file: &OwnedFd) -> Result<OwnedFd> {
    let path = format!("/proc/thread-self/fd/{}", file.as_raw_fd());
    let opened = fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
    let identity = |file| fs::fstat(file).map(|stat| (stat.st_dev, stat.st_ino));
    // What is mounted there may be an imitation.
    let same = identity(file)? == identity(&opened)?;
    same.then_some(opened).ok_or(Errno::NOENT)
}

impl Arena {
    fn new() -> Result<Self> {
        // Exceeding this limit raises SIGXFSZ.
        let len = FILE_LEN.min(getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX));
        let len = len - len % rustix::param::page_size() as u64;
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = bml_host::above_standard(|| fs::memfd_create("bml-memory", flags))?;
        fs::ftruncate(&file, len)?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        // Or a peer could reopen it for writing.
        fs::fchmod(&file, Mode::RUSR)?;
        let policy = bml_host::above_standard(|| std::fs::read("/proc/sys/vm/overcommit_memory"));
        Ok(Self {
            read_only: Arc::new(Descriptor::open(|| reopen(&file))?),
            file,
            len,
            blocks: BTreeMap::new(),
            taken: BTreeMap::new(),
            cursor: len,
            freed: VecDeque::new(),
            strict: policy.is_ok_and(|policy| policy.starts_with(b"2")),
            pid: std::process::id(),
        })
    }

    /// The file, and every allocation in order of address.
    pub fn contents(&mut self) -> (&OwnedFd, impl Iterator<Item = &mut Block>) {
        (&self.file, self.blocks.values_mut())
    }

    fn allocate(&mut self, len: usize, copy_limit: u64) -> Result<(Pages, Extent)> {
        self.discard_freed();
        let room = len.next_multiple_of(rustix::param::page_size()) as u64;
        let offset = (self.room_below(self.cursor, room))
            .or_else(|| self.room_below(self.len, room))
            .ok_or(Errno::FBIG)?;
        let pages = Pages::shared(self.file.as_fd(), offset, len)?;
        if self.strict {
            fs::fallocate(&self.file, FallocateFlags::KEEP_SIZE, offset, room)?;
        }
        self.cursor = offset;
        self.taken.insert(offset, offset + room);
        let block = Block {
            span: pages.span(),
            offset,
            copy_limit,
            kept: false,
        };
        self.blocks.insert(block.span.start().addr(), block);
        Ok((pages, Extent::new(self.read_only.clone(), offset)))
    }

    /// The highest free range of this length that ends by `top`.
    fn room_below(&self, mut top: u64, len: u64) -> Option<u64> {
        for (&start, &end) in self.taken.range(..top).rev() {
            if end + len <= top {
                break;
            }
            top = start;
        }
        top.checked_sub(len)
    }

    /// Empties the range that starts here, unless a child still maps it.
    fn discard(&mut self, start: u64) -> bool {
        let len = self.taken[&start] - start;
        let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let emptied = !range_lock::is_held(&self.file, start, len)
            && fs::fallocate(&self.file, hole, start, len).is_ok();
        if emptied {
            self.taken.remove(&start);
        }
        emptied
    }

    /// Stops at the first that is still held, so that a call stays cheap while a child lives.
    fn discard_freed(&mut self) {
        while let Some(start) = self.freed.pop_front() {
            if !self.discard(start) {
                return self.freed.push_back(start);
            }
        }
    }
}
