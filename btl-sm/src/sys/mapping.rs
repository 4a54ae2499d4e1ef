//! Sealed memory files, and mappings of them that cannot fault.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{self, AtomicU64, Ordering};

use bml_host::{Descriptor, Process};
use btl_core::{Fault, Span};
use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

use crate::memory::{Lend, Memory, Stores};

/// An anonymous file of zeros whose size can never change. It takes no memory until touched.
pub(crate) fn sealed_file(name: &str, len: usize) -> Result<Descriptor, Fault> {
    // Exceeding this limit raises SIGXFSZ, which would end the process.
    if getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX) < len as u64 {
        return Err(Fault::failed(format_args!(
            "`ulimit -f` forbids a shared-memory segment of {len} bytes; raise it"
        )));
    }
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let file = Descriptor::open(|| fs::memfd_create(name, flags))
        .map_err(|error| Fault::call("memfd_create", error))?;
    fs::ftruncate(&file, len as u64).map_err(|error| Fault::call("ftruncate", error))?;
    fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)
        .map_err(|error| Fault::call("sealing a memory file", error))?;
    Ok(file)
}

struct Mapping {
    start: *mut u8,
    len: usize,
    /// A forked child does not inherit the mapping, and may have put something else there.
    owner: Process,
}

// SAFETY: a mapping belongs to the process, not to a thread.
unsafe impl Send for Mapping {}
// SAFETY: its fields never change.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps a peer's file from `offset` on, if no access to it can raise SIGBUS. `choose` is told how
    /// much there is, and says how much to map.
    fn of_peer(
        file: BorrowedFd<'_>,
        protection: ProtFlags,
        offset: u64,
        choose: impl FnOnce(u64) -> Option<usize>,
    ) -> Result<Self, Fault> {
        let sealed = fs::fcntl_get_seals(file).is_ok_and(|seals| seals.contains(SealFlags::SHRINK));
        // Huge-page files take seals too, but fault when the pool is empty.
        let ordinary = fs::fstatfs(file).is_ok_and(|stat| stat.f_type == libc::TMPFS_MAGIC);
        if !sealed || !ordinary {
            return Err(Fault::failed(
                "the peer's memory is not a sealed memory file",
            ));
        }
        let size = fs::fstat(file)
            .map_err(|error| Fault::call("fstat", error))?
            .st_size;
        let rest = u64::try_from(size).unwrap_or(0).saturating_sub(offset);
        let Some(len) = choose(rest).filter(|&len| len as u64 <= rest) else {
            return Err(Fault::failed(format_args!(
                "the peer's memory file has the wrong size, {size} bytes"
            )));
        };
        Self::new(file, protection, offset, len)
    }

    fn new(
        file: BorrowedFd<'_>,
        protection: ProtFlags,
        offset: u64,
        len: usize,
    ) -> Result<Self, Fault> {
        let anywhere = std::ptr::null_mut();
        // SAFETY: the kernel picks a free address, so no existing memory is affected.
        let start = unsafe { mm::mmap(anywhere, len, protection, MapFlags::SHARED, file, offset) }
            .map_err(|error| Fault::call("mmap", error))?;
        // A child must not keep segments alive, and a core dump must not fault in every page.
        for advice in [Advice::LinuxDontFork, Advice::LinuxDontDump] {
            // SAFETY: the range was just mapped, and this advice leaves its contents alone.
            let _ = unsafe { mm::madvise(start, len, advice) };
        }
        Ok(Self {
            start: start.cast(),
            len,
            owner: Process::current(),
        })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.owner.is_current() {
            // SAFETY: this is the mapping made in `new`, and nothing borrows from it any more.
            let _ = unsafe { mm::munmap(self.start.cast(), self.len) };
        }
    }
}

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// Keeps a mapping alive.
#[derive(Clone)]
pub(crate) struct Owned {
    _mapping: Arc<Mapping>,
}

/// What keeps a part of a mapping alive.
pub(crate) trait Owner {
    /// No such part is shorter.
    const LEAST: usize;
}

/// So the words at the start of a ring need no check of their range.
impl Owner for Owned {
    const LEAST: usize = 512;
}

impl Owner for &() {
    const LEAST: usize = 0;
}

/// A word-aligned part of a writable shared mapping, which `K` keeps alive or borrows.
#[derive(Clone)]
pub(crate) struct Shared<K = Owned> {
    start: *mut u8,
    len: usize,
    _owner: K,
}

// SAFETY: the pointer is into the mapping, which this keeps alive and any thread may use.
unsafe impl Send for Shared {}

impl Shared {
    /// New memory, and the file through which a peer can map it.
    pub(crate) fn create(name: &str, len: usize) -> Result<(Self, Descriptor), Fault> {
        let file = sealed_file(name, len)?;
        let mapping = Mapping::new(file.as_fd(), READ_WRITE, 0, len)?;
        Ok((Self::whole(mapping), file))
    }

    /// A peer's memory, if its length is `acceptable`.
    pub(crate) fn map(
        file: BorrowedFd<'_>,
        acceptable: impl FnOnce(usize) -> bool,
    ) -> Result<Self, Fault> {
        let whole = |size| usize::try_from(size).ok().filter(|&len| acceptable(len));
        Mapping::of_peer(file, READ_WRITE, 0, whole).map(Self::whole)
    }

    fn whole(mapping: Mapping) -> Self {
        assert!(mapping.len >= Owned::LEAST);
        Self {
            start: mapping.start,
            len: mapping.len,
            _owner: Owned {
                _mapping: Arc::new(mapping),
            },
        }
    }

    pub(crate) fn halves(mut self) -> (Self, Self) {
        self.len /= 2;
        assert!(self.len >= Owned::LEAST && self.len.is_multiple_of(rustix::param::page_size()));
        let mut second = self.clone();
        second.start = self.start.wrapping_add(self.len);
        (self, second)
    }

    /// Where it lies in this process.
    pub(crate) fn address(&self) -> u64 {
        self.start.addr() as u64
    }
}

impl<K: Owner> Shared<K> {
    #[inline(always)]
    fn range(&self, at: usize, len: usize) -> *mut u8 {
        // SAFETY: `whole` and `halves` check it, and nothing else makes an owned part.
        unsafe { std::hint::assert_unchecked(self.len >= K::LEAST) };
        assert!(at.checked_add(len).is_some_and(|end| end <= self.len));
        self.start.wrapping_add(at)
    }

    /// Rounding down is cheaper than a check of the alignment, and as safe.
    #[inline(always)]
    fn aligned_range(&self, at: usize, len: usize) -> *mut u8 {
        debug_assert!(at.is_multiple_of(8));
        self.range(at, len).wrapping_sub(at % 8)
    }

    #[inline(always)]
    fn word(&self, at: usize) -> &AtomicU64 {
        // SAFETY: the word is aligned and inside the mapping, which outlives the borrow.
        unsafe { AtomicU64::from_ptr(self.aligned_range(at, 8).cast()) }
    }
}

impl<K: Owner> Memory for Shared<K> {
    type Part<'a>
        = Shared<&'a ()>
    where
        K: 'a;

    #[inline]
    fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    fn part(&self, at: usize, len: usize) -> Shared<&()> {
        Shared {
            start: self.aligned_range(at, len),
            len,
            _owner: &(),
        }
    }

    #[inline(always)]
    fn load(&self, at: usize, order: Ordering) -> u64 {
        self.word(at).load(order)
    }

    #[inline(always)]
    fn store(&self, at: usize, value: u64, order: Ordering) {
        self.word(at).store(value, order);
    }

    #[inline]
    fn swap(&self, at: usize, value: u64, order: Ordering) -> u64 {
        self.word(at).swap(value, order)
    }

    #[inline]
    fn set_bits(&self, at: usize, bits: u64, order: Ordering) {
        self.word(at).fetch_or(bits, order);
    }

    #[inline]
    fn fence(&self) {
        atomic::fence(Ordering::SeqCst);
    }

    #[inline(always)]
    fn compiler_fence(&self) {
        atomic::compiler_fence(Ordering::SeqCst);
    }

    #[inline(always)]
    fn write_short(&self, at: usize, bytes: &[u8]) {
        // SAFETY: as in `write`.
        unsafe { super::copy::short(bytes, self.range(at, bytes.len())) };
    }

    #[inline(always)]
    fn write(&self, at: usize, head: &[u8], rest: &[u8], stores: Stores) {
        let target = self.range(at, head.len() + rest.len());
        // SAFETY: the range is inside the mapping. It is a free slot of a ring, so it is not lent
        // out by `lend`, and the sources cannot lie in it.
        unsafe { super::copy::frame(head, rest, target, stores) };
    }

    #[cfg(target_arch = "x86_64")]
    #[inline]
    fn expect_read(&self, at: usize) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: a prefetch never faults, and changes nothing that a program can see.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(self.start.wrapping_add(at).cast()) };
    }

    #[cfg(target_arch = "x86_64")]
    #[inline]
    fn expect_write(&self, at: usize) {
        let line = self.start.addr().wrapping_add(at);
        // SAFETY: as above. Processors that lack the instruction treat it as a no-op.
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) line, options(nomem, nostack, preserves_flags));
        }
    }

    fn discard(&self, at: usize) {
        let at = at.next_multiple_of(rustix::param::page_size());
        if let Some(len) = self.len.checked_sub(at) {
            // SAFETY: the range is inside the mapping and stays mapped; nothing borrows from it.
            let _ = unsafe { mm::madvise(self.range(at, len).cast(), len, Advice::LinuxRemove) };
        }
    }
}

impl<'a> Lend for Shared<&'a ()> {
    type Bytes = &'a [u8];

    #[inline(always)]
    fn lend(self, at: usize, len: usize) -> &'a [u8] {
        // SAFETY: the range is inside the mapping, which is borrowed for `'a`, and the ring's
        // protocol keeps writers out of it meanwhile. A peer that breaks the protocol can change
        // the bytes' values, all of which are valid, but not the slice's bounds.
        unsafe { std::slice::from_raw_parts(self.range(at, len), len) }
    }
}

/// A peer's buffer, mapped for reading.
pub(crate) struct ReadOnly(Mapping);

impl ReadOnly {
    pub(crate) fn map(file: BorrowedFd<'_>, offset: u64, len: usize) -> Result<Self, Fault> {
        Mapping::of_peer(file, ProtFlags::READ, offset, |_| Some(len)).map(Self)
    }

    /// Fills `target` from offset `at`. False if that runs past the end.
    pub(crate) fn copy_to(&self, at: usize, target: Span) -> bool {
        let inside = at <= self.0.len && target.len() <= self.0.len - at;
        if inside {
            // SAFETY: the source is inside the mapping. A span that is the target of a read is
            // ours to write, so it is not part of this read-only mapping.
            unsafe {
                std::ptr::copy_nonoverlapping(self.0.start.add(at), target.start(), target.len());
            }
        }
        inside
    }
}
