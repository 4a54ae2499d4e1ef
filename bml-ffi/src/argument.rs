//! Checks on what a C caller passes in, and the writing of what it gets back.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::fmt::Display;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::NonNull;
use std::time::Duration;

use crate::result::{BML_OK, Failure, Result};

/// No struct will ever be this large, so such a `size` was left uninitialised.
const LARGEST_STRUCT: usize = 1 << 16;

#[inline]
pub fn required<T>(pointer: Option<T>, name: &str) -> Result<T> {
    pointer.ok_or_else(|| Failure::argument(format_args!("`{name}` is NULL")))
}

/// A place for a new handle, which holds NULL unless the call succeeds.
pub fn handle_slot<'a, T>(
    slot: Option<&'a mut MaybeUninit<*mut T>>,
    name: &str,
) -> Result<&'a mut *mut T> {
    Ok(required(slot, name)?.write(std::ptr::null_mut()))
}

/// # Safety
/// `pointer` is null, or a C string that lasts for `'a`.
pub unsafe fn c_string<'a>(pointer: *const c_char, name: &str) -> Result<&'a CStr> {
    let pointer = required(NonNull::new(pointer.cast_mut()), name)?;
    // SAFETY: the caller's promise.
    Ok(unsafe { CStr::from_ptr(pointer.as_ptr()) })
}

/// # Safety
/// As for [`c_string`].
pub unsafe fn text<'a>(pointer: *const c_char, name: &str) -> Result<&'a str> {
    // SAFETY: the caller's promise.
    let text = unsafe { c_string(pointer, name) }?.to_str();
    text.map_err(|_| Failure::argument(format_args!("`{name}` is not UTF-8")))
}

/// A buffer as a slice, whose pointer is never null.
#[inline]
pub fn bytes(start: *const c_void, len: usize, name: &str) -> Result<*mut [u8]> {
    if len > isize::MAX as usize || start.addr().checked_add(len).is_none() {
        return Err(Failure::argument(format_args!(
            "`{name}` cannot be {len} bytes long"
        )));
    }
    let start = NonNull::new(start.cast::<u8>().cast_mut());
    let start = required(start.or((len == 0).then(NonNull::dangling)), name)?;
    Ok(std::ptr::slice_from_raw_parts_mut(start.as_ptr(), len))
}

/// Of a buffer that [`bytes`] gave.
pub fn addresses(buffer: *mut [u8]) -> Range<usize> {
    buffer.addr()..buffer.addr() + buffer.len()
}

pub fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

/// As for poll(2), a negative number is no limit.
pub fn timeout(milliseconds: c_int) -> Option<Duration> {
    u64::try_from(milliseconds).ok().map(Duration::from_millis)
}

/// The same, for the calls that take any length of time.
pub(crate) fn limit(timeout_ms: c_int) -> Duration {
    timeout(timeout_ms).unwrap_or(Duration::MAX)
}

/// Text for a field of a struct, cut between characters if need be.
pub fn field<const N: usize>(text: impl Display) -> [c_char; N] {
    let text = text.to_string();
    let fits = (0..N).rfind(|&len| text.is_char_boundary(len)).unwrap_or(0);
    std::array::from_fn(|at| {
        if at < fits {
            text.as_bytes()[at] as c_char
        } else {
            0
        }
    })
}

/// A `repr(C)` struct whose first field is its size as the caller's compiler saw it.
pub trait Growable {
    /// The size in the release that introduced it. It stays as it is when fields are added.
    const FIRST_SIZE: usize;
}

/// A caller's struct that is known to be large enough.
pub struct Out<T> {
    start: NonNull<T>,
    size: usize,
}

impl<T: Growable> Out<T> {
    /// # Safety
    /// `pointer` is null, or writable for as many bytes as its first field says.
    #[inline]
    pub unsafe fn optional(pointer: *mut T, name: &str) -> Result<Option<Self>> {
        let Some(start) = NonNull::new(pointer) else {
            return Ok(None);
        };
        // SAFETY: the caller's promise.
        let size = unsafe { start.cast::<usize>().read() };
        if !(T::FIRST_SIZE..=LARGEST_STRUCT).contains(&size) {
            let text =
                format_args!("`{name}->size` is {size}; initialise the struct with BML_INIT");
            return Err(Failure::argument(text));
        }
        Ok(Some(Self { start, size }))
    }

    /// # Safety
    /// As for [`optional`](Self::optional).
    #[inline]
    pub unsafe fn required(pointer: *mut T, name: &str) -> Result<Self> {
        // SAFETY: the caller's promise.
        required(unsafe { Self::optional(pointer, name) }?, name)
    }

    /// Writes the fields that both sides know, and zeros in any that only the caller does. The
    /// caller's `size` stays, so that the struct can be passed again.
    #[inline]
    pub fn fill(self, value: T) -> Result {
        let (start, known) = (self.start.cast::<u8>(), self.size.min(size_of::<T>()));
        // SAFETY: all of it lies within the `size` bytes that were promised to the constructor.
        unsafe {
            start.copy_from_nonoverlapping(NonNull::from(&value).cast(), known);
            start.add(known).write_bytes(0, self.size - known);
            start.cast::<usize>().write(self.size);
        }
        Ok(BML_OK)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A struct of two words that has since gained a third.
    impl Growable for [usize; 3] {
        const FIRST_SIZE: usize = 2 * WORD;
    }

    const WORD: usize = size_of::<usize>();

    fn filled(words: usize) -> Option<[usize; 5]> {
        let mut theirs = [words * WORD, 9, 9, 9, 9];
        // SAFETY: no case claims more than five words.
        let out = unsafe { Out::<[usize; 3]>::required(theirs.as_mut_ptr().cast(), "it") };
        out.ok()?.fill([0, 1, 2]).ok().map(|_| theirs)
    }

    #[test]
    fn older_and_newer_callers_get_what_they_have_room_for() {
        assert_eq!(filled(1), None);
        assert_eq!(filled(2), Some([2 * WORD, 1, 9, 9, 9]));
        assert_eq!(filled(4), Some([4 * WORD, 1, 2, 0, 9]));
    }

    #[test]
    fn text_is_cut_between_characters_and_always_ends() {
        let bytes = |text| field::<4>(text).map(|byte| byte.to_ne_bytes()[0]);
        assert_eq!(&bytes("a"), b"a\0\0\0");
        assert_eq!(&bytes("abcd"), b"abc\0");
        assert_eq!(&bytes("abé"), b"ab\0\0");
    }
}
