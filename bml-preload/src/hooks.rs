//! The C library's functions that this library stands in front of.
//!
//! Outside a launcher they neither allocate nor lock, so they are as safe after `vfork`, or in a
//! signal handler, as the functions themselves.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::{env, mem, ptr};

use crate::daemon::Daemon;
use crate::program::{AGENT_MARK, Program};
use crate::variables::{self, Word};

type List = *const *const c_char;
type Execve = unsafe extern "C" fn(*const c_char, List, List) -> c_int;
type Execvp = unsafe extern "C" fn(*const c_char, List) -> c_int;
type Socket = unsafe extern "C" fn(c_int, c_int, c_int) -> c_int;

// Loading the system's libgcc_s would deny a program the newer one that it brings along.
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {
    static mut environ: List;
}

/// `bml env` sets this for an Open MPI 4 that runs without this library. It makes `mpirun` refuse
/// the user's `mca_base_env_list`, and overrides the `-x` lines of a `--tune` file.
const FALLBACK_LIST: (&str, &str) = (
    "OMPI_MCA_mca_base_env_list_internal",
    "FI_PROVIDER_PATH;FI_PROVIDER;MPI4PY_RC_RECV_MPROBE",
);

static PROGRAM: OnceLock<Program> = OnceLock::new();
static EXECVE: Next = Next::new(c"execve");
static EXECVP: Next = Next::new(c"execvp");
static SOCKET: Next = Next::new(c"socket");

/// The definition that this library hides. Another library's constructor may need it before ours ran.
struct Next(&'static CStr, AtomicPtr<c_void>);

impl Next {
    const fn new(name: &'static CStr) -> Self {
        Self(name, AtomicPtr::new(ptr::null_mut()))
    }

    fn address(&self) -> *mut c_void {
        if self.1.load(Ordering::Relaxed).is_null() {
            // SAFETY: the name is terminated.
            let found = unsafe { libc::dlsym(libc::RTLD_NEXT, self.0.as_ptr()) };
            self.1.store(found, Ordering::Relaxed);
        }
        self.1.load(Ordering::Relaxed)
    }

    /// # Safety
    /// `F` is the type of the function, which the C library has.
    unsafe fn get<F>(&self) -> F {
        // SAFETY: the caller's promise.
        unsafe { mem::transmute_copy(&self.address()) }
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static START: extern "C" fn() = start;

extern "C" fn start() {
    let mut path = [0_u8; libc::PATH_MAX as usize];
    // SAFETY: the buffer has the length given. No thread has started, so the environment is ours.
    unsafe {
        let errno = *libc::__errno_location();
        for next in [&EXECVE, &EXECVP, &SOCKET] {
            next.address();
        }
        let length = libc::readlink(
            c"/proc/self/exe".as_ptr(),
            path.as_mut_ptr().cast(),
            path.len(),
        );
        let path = &path[..usize::try_from(length).unwrap_or(0)];
        let program = PROGRAM.get_or_init(|| Program::of(path, env::var_os(AGENT_MARK).is_some()));
        let (name, ours) = FALLBACK_LIST;
        if *program == Program::Orte && env::var_os(name).is_some_and(|list| list == ours) {
            env::remove_var(name);
        }
        *libc::__errno_location() = errno;
    }
}

fn program() -> Program {
    PROGRAM.get().copied().unwrap_or(Program::Other)
}

/// AddressSanitizer otherwise refuses to run behind a preloaded library. A program's own
/// definition comes first.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn socket(family: c_int, kind: c_int, protocol: c_int) -> c_int {
    // SAFETY: that is its type, and it takes any numbers.
    let open = |protocol| unsafe { SOCKET.get::<Socket>()(family, kind, protocol) };
    let is_tcp = matches!(family, libc::AF_INET | libc::AF_INET6)
        && kind & !(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC) == libc::SOCK_STREAM
        && matches!(protocol, 0 | libc::IPPROTO_TCP);
    if is_tcp && program() != Program::Other {
        let multipath = open(libc::IPPROTO_MPTCP);
        if multipath >= 0 {
            if has_no_delay_option(multipath) {
                return multipath;
            }
            // SAFETY: it was opened just now, and nothing else knows of it.
            unsafe { libc::close(multipath) };
        }
    }
    open(protocol)
}

/// MPTCP lacks it before Linux 5.17, and Hydra gives up without it.
fn has_no_delay_option(socket: c_int) -> bool {
    let off: c_int = 0;
    let (value, length) = (ptr::from_ref(&off).cast(), size_of_val(&off) as _);
    // SAFETY: the value has that length.
    unsafe { libc::setsockopt(socket, libc::IPPROTO_TCP, libc::TCP_NODELAY, value, length) == 0 }
}

/// How Open MPI starts a program.
#[unsafe(no_mangle)]
unsafe extern "C" fn execve(path: *const c_char, arguments: List, environment: List) -> c_int {
    // SAFETY: the caller's promises are those of the function that it meant.
    unsafe {
        adapted(arguments, environment, |arguments, environment| {
            EXECVE.get::<Execve>()(path, arguments, environment)
        })
    }
}

/// How Hydra does.
#[unsafe(no_mangle)]
unsafe extern "C" fn execvp(file: *const c_char, arguments: List) -> c_int {
    // SAFETY: the caller's promises are those of the function that it meant.
    unsafe {
        let own = environ;
        adapted(arguments, own, |arguments, environment| {
            match environment == own {
                true => EXECVP.get::<Execvp>()(file, arguments),
                false => libc::execvpe(file, arguments, environment),
            }
        })
    }
}

/// # Safety
/// Both lists are as `execve` takes them.
unsafe fn adapted(arguments: List, environment: List, exec: impl Fn(List, List) -> c_int) -> c_int {
    if matches!(program(), Program::Agent | Program::Other) {
        return exec(arguments, environment);
    }
    // SAFETY: the caller's promise. Launchers use `fork`, after which the C library can allocate.
    let (mut arguments, mut environment) = unsafe { (read(arguments), read(environment)) };
    match Daemon::find(&arguments) {
        Some(Daemon::Inheriting) => {}
        Some(daemon) => {
            daemon.equip(&mut arguments, &environment);
            environment.push([AGENT_MARK.as_bytes(), b"=1"].concat());
        }
        None if program() == Program::Parent => variables::stay_behind(&mut environment),
        None => {}
    }
    exec(
        terminate(&mut arguments).as_ptr(),
        terminate(&mut environment).as_ptr(),
    )
}

/// # Safety
/// `list` is null, or strings up to a null pointer.
unsafe fn read(mut list: List) -> Vec<Word> {
    let mut words = Vec::new();
    // SAFETY: the caller's promise.
    unsafe {
        while !list.is_null() && !(*list).is_null() {
            words.push(CStr::from_ptr(*list).to_bytes().to_vec());
            list = list.add(1);
        }
    }
    words
}

fn terminate(words: &mut [Word]) -> Vec<*const c_char> {
    words.iter_mut().for_each(|word| word.push(0));
    let pointers = words.iter().map(|word| word.as_ptr().cast());
    pointers.chain([ptr::null()]).collect()
}
