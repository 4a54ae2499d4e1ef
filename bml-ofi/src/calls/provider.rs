//! The entry point, and `fi_getinfo`.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicPtr, Ordering};

use bml_host::SavedErrno;

use super::hints::read_hints;
use super::names::resolve;
use super::{fabric, status};
use crate::abi::*;
use crate::address::{AddressBytes, Service};
use crate::errno::{Errno, Result, require};
use crate::offer::{Hints, NAME};

/// Before this release, the mode bits of memory registration meant something else.
const OLDEST_API: u32 = version(1, 5);

/// The functions of the libfabric that loaded us. Linking one would tie the build to a release.
struct Library {
    version: unsafe extern "C" fn() -> u32,
    dupinfo: unsafe extern "C" fn(*const fi_info) -> *mut fi_info,
    freeinfo: unsafe extern "C" fn(*mut fi_info),
}

/// Replaced if libfabric is unloaded and loaded again, which this library outlives. It is never
/// freed, and has no lock that a forked child could find taken.
static LIBRARY: AtomicPtr<Library> = AtomicPtr::new(null_mut());

/// libfabric writes to this.
static mut PROVIDER: fi_provider = fi_provider {
    version: version(
        number(env!("CARGO_PKG_VERSION_MAJOR")),
        number(env!("CARGO_PKG_VERSION_MINOR")),
    ),
    fi_version: 0,
    context: [0; 4],
    name: NAME.as_ptr(),
    getinfo,
    fabric: fabric::open,
    cleanup,
};

const fn number(digits: &str) -> u32 {
    match u32::from_str_radix(digits, 10) {
        Ok(number) => number,
        Err(_) => panic!("a version is made of numbers"),
    }
}

/// # Safety
/// `F` is the type of the function with this name.
unsafe fn find<F>(name: &CStr) -> Option<F> {
    // SAFETY: nothing new is loaded. A null handle searches the global scope, which is where a
    // libfabric under another name would be. Whoever loaded it keeps it loaded while it calls us.
    unsafe {
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD;
        let library = libc::dlopen(c"libfabric.so.1".as_ptr(), flags);
        let symbol = libc::dlsym(library, name.as_ptr());
        if !library.is_null() {
            libc::dlclose(library);
        }
        (!symbol.is_null()).then(|| std::mem::transmute_copy::<*mut c_void, F>(&symbol))
    }
}

impl Library {
    fn find() -> Option<Self> {
        // SAFETY: these are the types in `rdma/fabric.h`.
        unsafe {
            Some(Self {
                version: find(c"fi_version")?,
                dupinfo: find(c"fi_dupinfo")?,
                freeinfo: find(c"fi_freeinfo")?,
            })
        }
    }
}

/// What libfabric calls after loading the library, with its own lock held.
#[unsafe(no_mangle)]
unsafe extern "C" fn fi_prov_ini() -> *mut fi_provider {
    let _errno = SavedErrno::now();
    let Some(library) = Library::find() else {
        return null_mut();
    };
    // SAFETY: nothing else uses the struct yet. libfabric passes over a provider that declares a
    // release older than the one that the application asks for.
    unsafe { PROVIDER.fi_version = (library.version)() };
    LIBRARY.store(Box::into_raw(Box::new(library)), Ordering::Release);
    &raw mut PROVIDER
}

/// The library stays mapped, so an endpoint that was never closed can run on until the exit.
extern "C" fn cleanup() {}

unsafe extern "C" fn getinfo(
    api: u32,
    node: Text,
    service: Text,
    flags: u64,
    hints: *const fi_info,
    out: Out<fi_info>,
) -> c_int {
    status(|| {
        // MPICH and Intel MPI pass 0 to list the providers, and only then choose a release.
        require(api == 0 || api >= OLDEST_API, FI_ENODATA)?;
        // SAFETY: what is stored there is never changed or freed.
        let library = unsafe { LIBRARY.load(Ordering::Acquire).as_ref() };
        let library = library.ok_or(Errno(FI_ENODATA))?;
        // SAFETY: the caller's promise, and `dupinfo` gives a zeroed struct with all its parts.
        unsafe {
            let asked = hints.as_ref();
            let mut hints = asked.map_or(Ok(Hints::default()), |asked| read_hints(asked))?;
            if !node.is_null() || !service.is_null() {
                let named = resolve(node, service, flags)?;
                match flags & FI_SOURCE {
                    0 => hints.destination = Some(named.to_bytes()),
                    _ => hints.source = Some(named),
                }
            }
            let info = (library.dupinfo)(null()).as_mut().ok_or(Errno(FI_ENOMEM))?;
            answer(&hints, info).inspect_err(|_| (library.freeinfo)(info))?;
            out.write(info);
        }
        Ok(())
    })
}

/// # Safety
/// `info` has all its parts.
unsafe fn answer(hints: &Hints<'_>, info: &mut fi_info) -> Result<()> {
    info.caps = hints.caps();
    // SAFETY: the caller's promise. `fi_freeinfo` frees what is allocated here.
    unsafe {
        hints.answer_tx(&mut *info.tx_attr);
        hints.answer_rx(&mut *info.rx_attr);
        hints.answer_ep(&mut *info.ep_attr);
        hints.answer_domain(&mut *info.domain_attr);
        for name in [&mut (*info.domain_attr).name, &mut (*info.fabric_attr).name] {
            *name = libc::strdup(NAME.as_ptr());
            require(!name.is_null(), FI_ENOMEM)?;
        }
    }
    let source = hints.source.unwrap_or(Service::NONE).to_bytes();
    (info.src_addr, info.src_addrlen) = allocate(source)?;
    if let Some(destination) = hints.destination {
        (info.dest_addr, info.dest_addrlen) = allocate(destination)?;
    }
    Ok(())
}

/// A copy for `fi_freeinfo` to free, and its length.
fn allocate(address: AddressBytes) -> Result<(*mut c_void, usize)> {
    // SAFETY: it is written only if it was allocated, and bytes need no alignment.
    unsafe {
        let copy = libc::malloc(address.len());
        require(!copy.is_null(), FI_ENOMEM)?;
        copy.cast::<AddressBytes>().write(address);
        Ok((copy, address.len()))
    }
}
