//! Safe calls into `libpmix`, which may be made from any thread.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::mpsc::Sender;
use std::{mem, ptr, slice};

use libloading::os::unix::{self, RTLD_GLOBAL, RTLD_NOW};

use super::abi::{self, Bytes, Info, Proc, Status, Value};
use crate::{Error, ErrorKind};

type GetCallback = unsafe extern "C" fn(Status, *mut Value, *mut c_void);

#[derive(Clone, Copy)]
pub(super) struct Library {
    init: unsafe extern "C" fn(*mut Proc, *mut Info, usize) -> Status,
    finalize: unsafe extern "C" fn(*const Info, usize) -> Status,
    abort: unsafe extern "C" fn(c_int, *const c_char, *mut Proc, usize) -> Status,
    put: unsafe extern "C" fn(u8, *const c_char, *mut Value) -> Status,
    commit: unsafe extern "C" fn() -> Status,
    fence: unsafe extern "C" fn(*const Proc, usize, *const Info, usize) -> Status,
    get: unsafe extern "C" fn(
        *const Proc,
        *const c_char,
        *const Info,
        usize,
        *mut *mut Value,
    ) -> Status,
    get_nb: unsafe extern "C" fn(
        *const Proc,
        *const c_char,
        *const Info,
        usize,
        GetCallback,
        *mut c_void,
    ) -> Status,
    error_string: unsafe extern "C" fn(Status) -> *const c_char,
}

impl Library {
    /// The library is never unloaded, since it starts threads.
    pub fn load(name: &str) -> Result<Self, libloading::Error> {
        // SAFETY: the user chose this as a PMIx library, whose symbols have the types declared
        // above. They outlive their handles, because the library stays loaded.
        unsafe {
            // Global, because its plug-ins may look for its symbols without linking to it.
            let library = unix::Library::open(Some(name), RTLD_NOW | RTLD_GLOBAL)?;
            let library = mem::ManuallyDrop::new(library);
            Ok(Self {
                init: *library.get(b"PMIx_Init")?,
                finalize: *library.get(b"PMIx_Finalize")?,
                abort: *library.get(b"PMIx_Abort")?,
                put: *library.get(b"PMIx_Put")?,
                commit: *library.get(b"PMIx_Commit")?,
                fence: *library.get(b"PMIx_Fence")?,
                get: *library.get(b"PMIx_Get")?,
                get_nb: *library.get(b"PMIx_Get_nb")?,
                error_string: *library.get(b"PMIx_Error_string")?,
            })
        }
    }

    pub fn init(&self) -> Result<Proc, Error> {
        let mut me = Proc {
            nspace: [0; 256],
            rank: 0,
        };
        // SAFETY: `me` is writable, and there are no options.
        self.check("PMIx_Init", unsafe {
            (self.init)(&mut me, ptr::null_mut(), 0)
        })?;
        Ok(me)
    }

    pub fn finalize(&self) -> Result<(), Error> {
        // SAFETY: there are no options.
        self.check("PMIx_Finalize", unsafe { (self.finalize)(ptr::null(), 0) })
    }

    /// Asks the launcher to end the whole job.
    pub fn abort(&self, status: u8, message: &CStr) -> Result<(), Error> {
        // SAFETY: the message outlives the call, and no list of processes means all of them.
        self.check("PMIx_Abort", unsafe {
            (self.abort)(status.into(), message.as_ptr(), ptr::null_mut(), 0)
        })
    }

    /// Stores `bytes` for every rank to read, and hands them to the launcher.
    pub fn publish(&self, key: &CStr, bytes: &mut [u8]) -> Result<(), Error> {
        let mut value = Value::zeroed(abi::BYTE_OBJECT);
        value.data.bo = Bytes {
            bytes: bytes.as_mut_ptr(),
            size: bytes.len(),
        };
        // SAFETY: the key and value are valid for the call, which copies them.
        self.check("PMIx_Put", unsafe {
            (self.put)(abi::SCOPE_GLOBAL, key.as_ptr(), &mut value)
        })?;
        // SAFETY: it takes no arguments.
        self.check("PMIx_Commit", unsafe { (self.commit)() })
    }

    /// Waits for the whole job, and brings everything published to this host.
    pub fn fence(&self, me: &Proc) -> Result<(), Error> {
        let job = Proc {
            rank: abi::RANK_WILDCARD,
            ..*me
        };
        let collect = Info::enabled(abi::COLLECT_DATA);
        // SAFETY: each array has the one element stated, and outlives the call.
        self.check("PMIx_Fence", unsafe { (self.fence)(&job, 1, &collect, 1) })
    }

    pub fn job_size(&self, me: &Proc) -> Result<u32, Error> {
        let value = self.get(
            &Proc {
                rank: abi::RANK_WILDCARD,
                ..*me
            },
            abi::JOB_SIZE,
        )?;
        value.number().ok_or_else(wrong_type)
    }

    pub fn get(&self, owner: &Proc, key: &CStr) -> Result<Fetched, Error> {
        self.get_with(owner, key, None)
    }

    /// Whether this host's server holds the key now.
    pub fn holds(&self, owner: &Proc, key: &CStr) -> bool {
        self.get_with(owner, key, Some(&Info::enabled(abi::IMMEDIATE)))
            .is_ok()
    }

    fn get_with(&self, owner: &Proc, key: &CStr, option: Option<&Info>) -> Result<Fetched, Error> {
        let (first, count) = (
            option.map_or(ptr::null(), ptr::from_ref),
            usize::from(option.is_some()),
        );
        let mut value = ptr::null_mut();
        // SAFETY: the arguments outlive the call.
        let status = unsafe { (self.get)(owner, key.as_ptr(), first, count, &mut value) };
        self.check("PMIx_Get", status)?;
        Ok(Fetched(value))
    }

    /// Sends the owner's rank to `found` if and when its `key` turns out to exist.
    pub fn probe(&self, owner: Proc, key: CString, found: Sender<u32>) {
        struct Probe(Proc, CString, Sender<u32>);

        unsafe extern "C" fn answered(status: Status, _: *mut Value, probe: *mut c_void) {
            // SAFETY: this is the box given up below, and PMIx calls back at most once.
            let probe = unsafe { Box::from_raw(probe.cast::<Probe>()) };
            if status == abi::SUCCESS {
                let _ = probe.2.send(probe.0.rank);
            }
        }

        let probe = Box::into_raw(Box::new(Probe(owner, key, found)));
        // SAFETY: the arguments live in the box until the callback. Without one they leak, which
        // is harmless in a job that has already failed.
        unsafe {
            let (owner, key) = (&raw const (*probe).0, (*probe).1.as_ptr());
            (self.get_nb)(owner, key, ptr::null(), 0, answered, probe.cast());
        }
    }

    fn check(&self, call: &str, status: Status) -> Result<(), Error> {
        if status == abi::SUCCESS {
            return Ok(());
        }
        // SAFETY: for any status it returns a static, terminated string.
        let name = unsafe { CStr::from_ptr((self.error_string)(status)) }.to_string_lossy();
        Err(Error::new(
            ErrorKind::Launcher,
            format!("{call} failed: {name} ({status})"),
        ))
    }
}

/// A value from `PMIx_Get`, which the caller must free.
pub(super) struct Fetched(*mut Value);

impl Fetched {
    fn data(&self, kind: u16) -> Option<&abi::Data> {
        // SAFETY: the pointer is null, or to a value that is ours until dropped.
        let value = unsafe { self.0.as_ref() }?;
        (value.kind == kind).then_some(&value.data)
    }

    fn number(&self) -> Option<u32> {
        // SAFETY: the kind says which member is set.
        Some(unsafe { self.data(abi::UINT32)?.uint32 })
    }

    pub fn bytes(&self) -> Option<&[u8]> {
        // SAFETY: the kind says which member is set.
        let Bytes { bytes, size } = unsafe { self.data(abi::BYTE_OBJECT)?.bo };
        // SAFETY: a byte object owns `size` bytes, freed only when this is dropped.
        (!bytes.is_null()).then(|| unsafe { slice::from_raw_parts(bytes, size) })
    }
}

impl Drop for Fetched {
    fn drop(&mut self) {
        // SAFETY: PMIx allocated both with malloc and gave them away. Older versions export no
        // function to release a value: their macro does this.
        unsafe {
            if let Some(data) = self.data(abi::BYTE_OBJECT) {
                libc::free(data.bo.bytes.cast());
            }
            libc::free(self.0.cast());
        }
    }
}

pub(super) fn wrong_type() -> Error {
    Error::new(
        ErrorKind::Launcher,
        "PMIx_Get returned a value of the wrong type or version",
    )
}
