//! Keeps the program's floating-point mode out of a reduction, and the reduction's flags out of the program.
#![allow(unsafe_code)]

/// Runs `work` rounding to nearest, with subnormal numbers and without traps. It must do its
/// arithmetic behind a call that cannot be inlined, so that none moves outside.
///
/// The C library's way also saves the x87 unit, which takes longer than a small all-reduce.
#[cfg(all(target_arch = "x86_64", not(miri)))]
#[inline]
pub(crate) fn in_default_mode(work: impl FnOnce()) {
    use std::arch::asm;

    const DEFAULT: u32 = 0x1f80;
    const FLAGS: u32 = 0x3f;
    let read = || {
        let mut word = 0_u32;
        // SAFETY: it stores MXCSR in `word`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut word, options(nostack, preserves_flags)) };
        word
    };
    // SAFETY: it is given only the mode that Rust assumes, or the one that the thread came with.
    let write =
        |word: u32| unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const word, options(nostack)) };

    let saved = read();
    if saved & !FLAGS != DEFAULT {
        write(DEFAULT);
    }
    work();
    if read() != saved {
        write(saved);
    }
}

#[cfg(not(all(target_arch = "x86_64", not(miri))))]
pub(crate) fn in_default_mode(work: impl FnOnce()) {
    let _mode = bml_host::DefaultFloatMode::enter();
    work();
}
