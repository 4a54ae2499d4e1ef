//! What calls allocate.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use bml_coll::Op;

use crate::jobs;

thread_local! {
    /// How often this thread has allocated, and how many bytes at most.
    static ALLOCATED: Cell<(u64, usize)> = const { Cell::new((0, 0)) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (calls, largest) = ALLOCATED.get();
        ALLOCATED.set((calls + 1, largest.max(layout.size())));
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[test]
fn blocking_calls_do_not_allocate_once_they_are_warm() {
    jobs::world(2, |_, comm| {
        let (mut data, mut all) = ([1_u32; 3], [0; 5]);
        let mut round = || {
            ALLOCATED.take();
            comm.all_reduce(&mut data, Op::Max).unwrap();
            comm.broadcast(&mut data, 1).unwrap();
            let own = &data[..2 + comm.rank() as usize];
            comm.all_gather_v(own, &mut all, &[2, 3]).unwrap();
            comm.gather_v(own, &mut all, &[2, 3], 0).unwrap();
            ALLOCATED.take().0
        };
        // bml's timers may allocate in any round, but an allocation here would be in all.
        assert_eq!((0..200).map(|_| round()).min(), Some(0));
    });
}

#[test]
fn scratch_memory_does_not_grow_with_the_buffer() {
    jobs::world(3, |_, comm| {
        let (mut data, mut part) = (vec![1_u8; 48 << 20], vec![0; 16 << 20]);
        ALLOCATED.take();
        comm.all_reduce(&mut data, Op::Sum).unwrap();
        comm.reduce_scatter(&data, &mut part, Op::Sum).unwrap();
        comm.reduce(&mut data, Op::Sum, 1).unwrap();
        assert!(ALLOCATED.take().1 <= 8 << 20);
        let sum = if comm.rank() == 1 { 9 } else { 3 };
        assert!(data == vec![sum; 48 << 20] && part == vec![9; 16 << 20]);
    });
}
