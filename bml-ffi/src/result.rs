//! Codes, and the message that goes with the latest failure.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use bml::ErrorKind;
use bml_host::{SavedErrno, Uncancellable};

/// `BML_OK`, `BML_AGAIN`, `BML_END`, or a `BML_ERR_` code. Treat any negative value as a failure.
pub type bml_result = i32;

/// Success.
pub const BML_OK: bml_result = 0;
/// There is nothing to take now.
pub const BML_AGAIN: bml_result = 1;
/// The index is past the end of the list.
pub const BML_END: bml_result = 2;
/// A parameter, or the launcher's environment, is wrong.
pub const BML_ERR_PARAMETER: bml_result = -1;
/// An argument is wrong.
pub const BML_ERR_ARGUMENT: bml_result = -2;
/// The job could not start.
pub const BML_ERR_LAUNCH: bml_result = -3;
/// No transport joins this process and the peer.
pub const BML_ERR_UNREACHABLE: bml_result = -4;
/// The peer is dead, or no rail to it answered in time.
pub const BML_ERR_PEER_FAILED: bml_result = -5;
/// The peer said goodbye, or was removed.
pub const BML_ERR_PEER_CLOSED: bml_result = -6;
/// Messages were sent whose delivery was never confirmed.
pub const BML_ERR_UNCONFIRMED: bml_result = -7;
/// The message was longer than the buffer, which holds its start.
pub const BML_ERR_TRUNCATED: bml_result = -8;
/// The operation was cancelled.
pub const BML_ERR_CANCELLED: bml_result = -9;
/// The caller's deadline passed.
pub const BML_ERR_TIMED_OUT: bml_result = -10;
/// A limit was reached, or the system refused a resource.
pub const BML_ERR_EXHAUSTED: bml_result = -11;
/// A transport could not be suspended or resumed, or a module could not be drained.
pub const BML_ERR_TRANSPORT: bml_result = -12;
/// The endpoint is closed, as it is in a forked child.
pub const BML_ERR_CLOSED: bml_result = -13;
/// A bug in bml. The endpoint can still be freed.
pub const BML_ERR_INTERNAL: bml_result = -14;
/// The peer has no region with that key: it is wrong, another endpoint's, or revoked.
pub const BML_ERR_UNKNOWN_KEY: bml_result = -15;
/// The range is not inside the region.
pub const BML_ERR_OUT_OF_RANGE: bml_result = -16;
/// An atomic's address in the peer is no multiple of its elements' size.
pub const BML_ERR_MISALIGNED: bml_result = -17;
/// The region was not exposed with the right that this needs.
pub const BML_ERR_DENIED: bml_result = -18;
/// A member has revoked the group.
pub const BML_ERR_REVOKED: bml_result = -19;

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// The cause of this thread's latest failure, or "". It is valid until the thread's next failure.
#[unsafe(no_mangle)]
pub extern "C" fn bml_last_error() -> *const c_char {
    LAST_ERROR
        .try_with(|text| text.borrow().as_ptr())
        .unwrap_or(c"".as_ptr())
}

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn bml_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

pub(crate) type Result<T = bml_result> = std::result::Result<T, Failure>;

#[derive(Debug)]
pub(crate) struct Failure {
    code: bml_result,
    text: String,
}

impl Failure {
    pub fn new(code: bml_result, text: impl Display) -> Self {
        Self {
            code,
            text: text.to_string(),
        }
    }

    pub fn argument(text: impl Display) -> Self {
        Self::new(BML_ERR_ARGUMENT, text)
    }

    /// Makes this the thread's latest failure.
    #[cold]
    pub fn record(self) -> bml_result {
        let text = CString::new(self.text.replace('\0', "\\0")).unwrap_or_default();
        // It is gone only while the thread exits, and the code must then do alone.
        LAST_ERROR.try_with(|last| last.replace(text)).ok();
        self.code
    }
}

impl<E: Into<bml::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        let error = error.into();
        let code = match error.kind() {
            ErrorKind::Parameter => BML_ERR_PARAMETER,
            ErrorKind::InvalidArgument => BML_ERR_ARGUMENT,
            ErrorKind::Launch => BML_ERR_LAUNCH,
            ErrorKind::Unreachable => BML_ERR_UNREACHABLE,
            ErrorKind::PeerFailed => BML_ERR_PEER_FAILED,
            ErrorKind::PeerClosed => BML_ERR_PEER_CLOSED,
            ErrorKind::Unconfirmed => BML_ERR_UNCONFIRMED,
            ErrorKind::Truncated => BML_ERR_TRUNCATED,
            ErrorKind::Cancelled => BML_ERR_CANCELLED,
            ErrorKind::TimedOut => BML_ERR_TIMED_OUT,
            ErrorKind::Exhausted => BML_ERR_EXHAUSTED,
            ErrorKind::Transport => BML_ERR_TRANSPORT,
            ErrorKind::Closed => BML_ERR_CLOSED,
            ErrorKind::UnknownKey => BML_ERR_UNKNOWN_KEY,
            ErrorKind::OutOfRange => BML_ERR_OUT_OF_RANGE,
            ErrorKind::Misaligned => BML_ERR_MISALIGNED,
            ErrorKind::Denied => BML_ERR_DENIED,
            ErrorKind::Revoked => BML_ERR_REVOKED,
            _ => BML_ERR_INTERNAL,
        };
        Self::new(code, error)
    }
}

#[inline]
pub(crate) fn ok(result: bml::Result<()>) -> Result {
    Ok(result.map(|()| BML_OK)?)
}

/// Runs the body of a call, so that neither an error nor a panic leaves it except as a code, and
/// `errno` stays as the caller had it.
#[inline]
pub(crate) fn guard(body: impl FnOnce() -> Result) -> bml_result {
    let _callers = (SavedErrno::now(), Uncancellable::now());
    let outcome = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref().copied()).unwrap_or("a panic");
        Err(Failure::new(
            BML_ERR_INTERNAL,
            format_args!("a bug in bml: {text}"),
        ))
    });
    outcome.unwrap_or_else(Failure::record)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn last_error() -> String {
        LAST_ERROR.with_borrow(|text| text.to_str().unwrap().to_owned())
    }

    #[test]
    fn a_panic_becomes_a_code_and_a_message() {
        assert_eq!(guard(|| panic!("fixed")), BML_ERR_INTERNAL);
        assert_eq!(last_error(), "a bug in bml: fixed");
        assert_eq!(
            guard(|| panic!("made\0{}", last_error().len())),
            BML_ERR_INTERNAL
        );
        assert_eq!(last_error(), "a bug in bml: made\\019");
        assert_eq!(std::thread::spawn(last_error).join().unwrap(), "");
    }
}
