//! Calls that block, which programs end with `pthread_cancel` as they can on other providers.
//!
//! A cancellation unwinds the thread. So it is let through only between two slices of a wait, where
//! no lock is held and no frame has anything to drop, and the entry points are `extern "C-unwind"`.

use std::ffi::c_int;
use std::time::{Duration, Instant};

use super::count;
use crate::errno::{Errno, Result};

/// The longest that a cancellation waits. Each slice begins with a spin, so they are long.
const SLICE: Duration = Duration::from_secs(1);

unsafe extern "C-unwind" {
    fn pthread_testcancel();
}

/// [`count`] for a call that waits. `attempt` waits as long as it is told to for a result. After
/// `milliseconds`, unless that is negative, the result is the error `late`.
///
/// # Safety
/// The callers up to the C boundary hold nothing that needs dropping, and allow unwinding.
pub(super) unsafe fn wait_up_to(
    milliseconds: c_int,
    late: c_int,
    attempt: impl Fn(Duration) -> Result<Option<usize>> + Copy,
) -> isize {
    let timeout = u64::try_from(milliseconds).map_or(Duration::MAX, Duration::from_millis);
    let (start, mut left) = (Instant::now(), timeout);
    loop {
        let mut found = true;
        let result = count(|| {
            let outcome = attempt(left.min(SLICE))?;
            found = outcome.is_some();
            outcome.ok_or(Errno(late))
        });
        if found {
            return result;
        }
        // SAFETY: the caller's promise, and all that this frame holds is `Copy`.
        unsafe { pthread_testcancel() };
        left = timeout.saturating_sub(start.elapsed());
        if left.is_zero() {
            return result;
        }
    }
}
