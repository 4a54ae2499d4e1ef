//! One rank that uses only its launcher: `all-gather BYTES ROUNDS [ACTION@RANK]`.
//!
//! Rank r gives `r % 4 * BYTES` bytes to each exchange and checks what all the others gave. Rank 0
//! prints a line of JSON. The rank named in the action does this in place of the last exchange:
//! `die` (is killed), `abort`, `abort7` (and exits with 7), `linger` (aborts, and never exits),
//! `stop` (is stopped). With `signals`, a timer interrupts it throughout.
//! With `twice`, the process joins and leaves another job first. With `exit` it ends without
//! leaving, and with `fork` a child first tries the launcher.

#![allow(unsafe_code)]

use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use mca_params::Params;

fn contribution(rank: u32, round: u32, bytes: u32) -> Vec<u8> {
    (0..rank % 4 * bytes)
        .map(|index| (index + 7 * rank + round) as u8)
        .collect()
}

/// Delivers SIGALRM a thousand times a second, without `SA_RESTART`, as a profiler does.
fn start_signals() {
    extern "C" fn ignore(_: libc::c_int) {}
    let tick = libc::timeval {
        tv_sec: 0,
        tv_usec: 1000,
    };
    let timer = libc::itimerval {
        it_interval: tick,
        it_value: tick,
    };
    // SAFETY: a zeroed sigaction is valid, and the handler does nothing.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = ignore as extern "C" fn(libc::c_int) as usize;
        assert_eq!(
            libc::sigaction(libc::SIGALRM, &action, std::ptr::null_mut()),
            0
        );
        assert_eq!(
            libc::setitimer(libc::ITIMER_REAL, &timer, std::ptr::null_mut()),
            0
        );
    }
}

fn raise(signal: libc::c_int) {
    // SAFETY: the signals used here run no handler.
    unsafe { libc::raise(signal) };
}

fn try_in_child(launcher: &mut dyn bml_boot::Launcher) -> Result<()> {
    let mut status = -1;
    // SAFETY: the child only calls the launcher, which must allow that, and exits.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            let refused = launcher.all_gather(b"").is_err() && launcher.finalize().is_ok();
            libc::_exit(i32::from(!refused));
        }
        libc::waitpid(child, &mut status, 0);
    }
    ensure!(status == 0, "a child used its parent's launcher");
    Ok(())
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [bytes, rounds, rest @ ..] = &arguments[..] else {
        bail!(
            "usage: all-gather BYTES ROUNDS [die|abort|abort7|linger|stop@RANK | signals | twice | exit | fork]"
        );
    };
    let (bytes, rounds): (u32, u32) = (bytes.parse()?, rounds.parse()?);
    let action = rest.first().map_or("", String::as_str);
    if action == "signals" {
        start_signals();
    }
    if action == "twice" {
        bml_boot::detect(&Params::load()?)?.all_gather(b"an earlier job")?;
    }

    let mut launcher = bml_boot::detect(&Params::load()?)?;
    let (rank, size) = (launcher.rank(), launcher.size());
    if action == "fork" {
        try_in_child(launcher.as_mut())?;
    }
    let mut milliseconds = Vec::new();
    for round in 0..rounds {
        match action
            .strip_suffix(&format!("@{rank}"))
            .filter(|_| round + 1 == rounds)
        {
            Some("die") => raise(libc::SIGKILL),
            Some("stop") => raise(libc::SIGSTOP),
            Some("abort") => {
                launcher.abort("told to abort");
                bail!("told to abort");
            }
            Some("abort7") => {
                launcher.abort("told to abort");
                std::process::exit(7);
            }
            Some("linger") => {
                launcher.abort("told to abort");
                eprintln!("told to abort");
                loop {
                    std::thread::park();
                }
            }
            _ => {}
        }
        let mine = contribution(rank, round, bytes);
        let start = Instant::now();
        let all = launcher.all_gather(&mine)?;
        if action == "exit" && round + 1 == rounds {
            std::process::exit(0);
        }
        milliseconds.push(start.elapsed().as_secs_f64() * 1e3);
        ensure!(all.len() == size as usize, "{all:?}");
        for other in 0..size {
            let given = all.get(other).context("a missing rank")?;
            ensure!(
                given == contribution(other, round, bytes),
                "wrong data from rank {other}"
            );
        }
    }
    launcher.finalize()?;
    if rank == 0 {
        let (name, local) = (launcher.name(), launcher.is_local());
        println!(
            r#"{{"launcher": "{name}", "size": {size}, "local": {local}, "ms": {milliseconds:.3?}}}"#
        );
    }
    Ok(())
}
