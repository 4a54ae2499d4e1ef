//! Gives a forked child memory of its own in place of the arena's, which it would share.
//!
//! The kernel cannot copy shared pages on write, so allocations are copied before the fork, up to a
//! limit. The child maps the others privately, and a lock on their part of the file stops the
//! parent from emptying it. The lock belongs to an open file that only the child's mappings hold,
//! so it goes when they do, however the child ends.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::os::fd::OwnedFd;
use std::sync::{MutexGuard, Once};

use bml_host::SavedErrno;
use rustix::mm::{self, MapFlags, MprotectFlags};

use super::arena::{self, Arena, Block};
use super::pages::{Pages, READ_WRITE};
use super::range_lock::hold;

struct Fork {
    arena: MutexGuard<'static, Option<Arena>>,
    /// One for each block, in order.
    copies: Vec<Option<Pages>>,
    /// The open file that holds the locks.
    holder: Option<OwnedFd>,
}

thread_local! {
    static FORKING: Cell<Option<ManuallyDrop<Fork>>> = const { Cell::new(None) };
}

/// An endpoint is open by now, so bml-host's handlers are older, and `before_fork` runs before they
/// lock the table of descriptors.
pub(super) fn watch() {
    static WATCH: Once = Once::new();
    // SAFETY: in the child, the handler makes system calls and frees memory, which the C library
    // has made safe by then.
    WATCH.call_once(|| unsafe {
        libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child));
    });
}

extern "C" fn before_fork() {
    let _errno = SavedErrno::now();
    let mut fork = Fork {
        arena: arena::lock(),
        copies: Vec::new(),
        holder: None,
    };
    if let Some((file, blocks)) = fork.arena.as_mut().map(Arena::contents) {
        fork.holder = bml_host::above_standard(|| arena::reopen(file)).ok();
        let mut copied = 0;
        for block in blocks {
            let len = block.span.len() as u64;
            let fits = copied + len <= block.copy_limit;
            let copy = fits.then(|| copy_of(file, block)).flatten();
            match (&copy, &fork.holder) {
                (Some(_), _) => copied += len,
                (None, Some(holder)) if hold(holder, block.offset, len) => {}
                (None, _) => block.kept = true,
            }
            fork.copies.push(copy);
        }
    }
    FORKING.set(Some(ManuallyDrop::new(fork)));
}

extern "C" fn in_parent() {
    let _errno = SavedErrno::now();
    drop(FORKING.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    let _errno = SavedErrno::now();
    if let Some(mut fork) = FORKING.take().map(ManuallyDrop::into_inner)
        && let Some(mut arena) = fork.arena.take()
    {
        let (file, blocks) = arena.contents();
        let file = fork.holder.as_ref().unwrap_or(file);
        for (block, copy) in blocks.zip(fork.copies) {
            if !copy.is_some_and(|copy| move_over(copy, block)) {
                map_privately(file, block);
            }
        }
    }
}

/// Reads the file, since reading the mapping would fill its holes.
fn copy_of(file: &OwnedFd, block: &Block) -> Option<Pages> {
    let mut copy = Pages::private(block.span.len()).ok()?;
    let mut done = 0;
    while let rest @ [_, ..] = &mut copy.bytes_mut()[done..] {
        let read = rustix::io::pread(file, rest, block.offset + done as u64);
        done += read.ok().filter(|&read| read > 0)?;
    }
    Some(copy)
}

fn move_over(copy: Pages, block: &Block) -> bool {
    let (from, to, len) = (copy.span().start(), block.span.start(), block.span.len());
    // rustix's `mremap_fixed` passes the C library a wrong flag.
    let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
    // SAFETY: the block's range is its owner's, who finds the same bytes there afterwards.
    let moved = unsafe { libc::mremap(from.cast(), len, len, flags, to) } != libc::MAP_FAILED;
    if moved {
        std::mem::forget(copy);
    }
    moved
}

fn map_privately(file: &OwnedFd, block: &Block) {
    let (start, len) = (block.span.start().cast(), block.span.len());
    let flags = MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::NORESERVE;
    // SAFETY: as above. If the system has no room for that, a write had better fault than reach
    // the parent.
    unsafe {
        if mm::mmap(start, len, READ_WRITE, flags, file, block.offset).is_err() {
            mm::mprotect(start, len, MprotectFlags::READ).ok();
        }
    }
}
