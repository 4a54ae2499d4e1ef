//! What a rank does to, and learns about, its own process.
#![allow(unsafe_code)]

use std::io::Error;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};
use rustix::time::{ClockId, clock_gettime};

static SIGNALS: AtomicU64 = AtomicU64::new(0);

/// Delivers SIGALRM a thousand times a second, without `SA_RESTART`.
pub fn start_signals() {
    extern "C" fn count(_: libc::c_int) {
        SIGNALS.fetch_add(1, Relaxed);
    }
    let tick = libc::timeval {
        tv_sec: 0,
        tv_usec: 1000,
    };
    let timer = libc::itimerval {
        it_interval: tick,
        it_value: tick,
    };
    // SAFETY: a zeroed sigaction is valid, and the handler only touches an atomic.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = count as extern "C" fn(libc::c_int) as usize;
        libc::sigaction(libc::SIGALRM, &action, std::ptr::null_mut());
        libc::setitimer(libc::ITIMER_REAL, &timer, std::ptr::null_mut());
    }
}

pub fn signals_taken() -> u64 {
    SIGNALS.load(Relaxed)
}

/// Makes `process_vm_readv` fail with EPERM in this thread and those that it starts.
pub fn deny_attach() -> Result<()> {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
    let instruction = |code: u32, jf, k| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let mut filter = [
        instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        instruction(
            BPF_JMP | BPF_JEQ | BPF_K,
            1,
            libc::SYS_process_vm_readv as u32,
        ),
        instruction(
            BPF_RET | BPF_K,
            0,
            libc::SECCOMP_RET_ERRNO | libc::EPERM as u32,
        ),
        instruction(BPF_RET | BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog {
        len: filter.len() as u16,
        filter: filter.as_mut_ptr(),
    };
    rustix::thread::set_no_new_privs(true)?;
    // SAFETY: the kernel copies the program, which is valid for the call.
    let status = unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) };
    ensure!(status == 0, "seccomp: {}", Error::last_os_error());
    Ok(())
}

/// The child's id in the parent, and `None` in the child.
pub fn fork() -> Result<Option<libc::pid_t>> {
    // SAFETY: the child only drops values and exits, and the C library keeps its allocator usable.
    let child = unsafe { libc::fork() };
    ensure!(child >= 0, "fork: {}", Error::last_os_error());
    Ok((child != 0).then_some(child))
}

/// Drops a forked child's copy of a value that a caller owns.
pub fn drop_and_exit<T>(value: &T, success: bool) -> ! {
    // SAFETY: the process ends before the owner can use or drop the value again.
    unsafe {
        drop(std::ptr::read(value));
        libc::_exit(i32::from(!success))
    }
}

pub fn expect_success(child: libc::pid_t) -> Result<()> {
    let child = rustix::process::Pid::from_raw(child);
    let wait = || rustix::process::waitpid(child, rustix::process::WaitOptions::empty());
    let (_, status) = rustix::io::retry_on_intr(wait)?.context("no child")?;
    ensure!(
        status.exit_status() == Some(0),
        "the child ended with {status:?}"
    );
    Ok(())
}

/// Makes gigabytes quicker to touch, where the system allows it.
pub fn prefer_huge_pages(buffer: &mut [u8]) {
    let skip = buffer.as_ptr().align_offset(rustix::param::page_size());
    let pages = &mut buffer[skip..];
    // SAFETY: the advice changes no contents.
    unsafe { libc::madvise(pages.as_mut_ptr().cast(), pages.len(), libc::MADV_HUGEPAGE) };
}

pub fn cpu_ms() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 * 1e3 + time.tv_nsec as f64 / 1e6
}

pub fn descriptors() -> Result<usize> {
    Ok(std::fs::read_dir("/proc/self/fd")?.count())
}

/// The most memory that has been resident.
pub fn peak_kib() -> Result<u64> {
    status_kib("VmHWM:")
}

pub fn resident_kib() -> Result<u64> {
    status_kib("VmRSS:")
}

fn status_kib(label: &str) -> Result<u64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix(label));
    Ok(line
        .with_context(|| format!("no {label}"))?
        .trim_end_matches("kB")
        .trim()
        .parse()?)
}
