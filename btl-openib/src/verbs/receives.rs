//! Chains of receive requests, for queue pairs and shared receive queues alike.

use std::ffi::c_int;
use std::io;
use std::mem::MaybeUninit;

use super::ffi::check;
use super::mr::Segment;
use super::sys;

/// The most receives posted in one call.
const RECEIVE_BATCH: usize = 32;

/// Links `buffers` into chains of receive requests, and hands each to `post`.
pub(super) fn post_receives(
    mut buffers: impl Iterator<Item = (u64, Segment)>,
    post: impl Fn(*mut sys::ibv_recv_wr, *mut *mut sys::ibv_recv_wr) -> c_int,
) -> io::Result<()> {
    let mut entries = [const { MaybeUninit::<sys::ibv_sge>::uninit() }; RECEIVE_BATCH];
    let mut chain = [const { MaybeUninit::<sys::ibv_recv_wr>::uninit() }; RECEIVE_BATCH];
    let first = chain.as_mut_ptr().cast::<sys::ibv_recv_wr>();
    loop {
        let mut count = 0;
        for (entry, (id, segment)) in entries.iter_mut().zip(&mut buffers) {
            // SAFETY: `count` is below the length of `chain`, which equals that of `entries`.
            unsafe {
                first.add(count).write(sys::ibv_recv_wr {
                    wr_id: id,
                    next: first.add(count + 1),
                    sg_list: entry.write(segment.entry()),
                    num_sge: 1,
                });
            }
            count += 1;
        }
        if count == 0 {
            return Ok(());
        }
        // SAFETY: that request was written above.
        unsafe { (*first.add(count - 1)).next = std::ptr::null_mut() };
        check(post(first, &mut std::ptr::null_mut()))?;
    }
}
