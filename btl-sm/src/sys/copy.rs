//! The copies into a ring.

use crate::memory::{SHORT_COPY, Stores};

/// Copies up to [`SHORT_COPY`] bytes with a few overlapping moves, and no call.
///
/// # Safety
/// `target` is valid for writing `source.len()` bytes, and does not overlap `source`.
#[inline(always)]
pub(super) unsafe fn short(source: &[u8], target: *mut u8) {
    #[inline(always)]
    fn ends<const N: usize>(source: &[u8], target: &mut [u8]) {
        let last = source.len() - N;
        target[..N].copy_from_slice(&source[..N]);
        target[last..][..N].copy_from_slice(&source[last..][..N]);
    }
    assert!(source.len() <= SHORT_COPY);
    // SAFETY: the caller's promise.
    let target = unsafe { std::slice::from_raw_parts_mut(target, source.len()) };
    if source.len() > 32 {
        ends::<32>(source, target);
    } else if source.len() > 16 {
        ends::<16>(source, target);
    } else if source.len() > 8 {
        ends::<8>(source, target);
    } else if source.len() == 8 {
        target.copy_from_slice(source);
    } else if source.len() >= 4 {
        ends::<4>(source, target);
    } else if source.len() >= 2 {
        ends::<2>(source, target);
    } else if source.len() == 1 {
        target[0] = source[0];
    }
}

/// Copies `head` and then `rest`. The first line is written last, since the consumer is watching it
/// and would take it back between two writes.
///
/// # Safety
/// `target` is valid for writing both, and overlaps neither.
#[inline(always)]
pub(super) unsafe fn frame(head: &[u8], rest: &[u8], target: *mut u8, stores: Stores) {
    let in_first_line = (64 - target.addr() % 64).saturating_sub(head.len());
    let (near, far) = rest.split_at(in_first_line.min(rest.len()));
    // SAFETY: the caller's promise; the three parts lie one after another.
    unsafe {
        to_shared(far, target.add(head.len() + near.len()), stores);
        to_shared(head, target, Stores::Plain);
        to_shared(near, target.add(head.len()), Stores::Plain);
    }
}

/// Copies `source` to memory that another core has read lately.
///
/// # Safety
/// `target` is valid for writing `source.len()` bytes, and does not overlap `source`.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
unsafe fn to_shared(source: &[u8], target: *mut u8, stores: Stores) {
    if source.len() <= SHORT_COPY {
        // SAFETY: the caller's promise.
        return unsafe { short(source, target) };
    }
    #[cfg(target_arch = "x86_64")]
    if stores != Stores::Plain
        && source.len() >= crate::memory::LONG_COPY
        && is_x86_feature_detected!("avx2")
    {
        // SAFETY: the caller's promise; the source is long, and the processor has AVX2.
        return unsafe { by_lines(source, target, stores == Stores::NonTemporal) };
    }
    // SAFETY: the caller's promise.
    unsafe { target.copy_from_nonoverlapping(source.as_ptr(), source.len()) };
}

/// # Safety
/// As for [`to_shared`], and `source` is at least two cache lines long.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn by_lines(source: &[u8], target: *mut u8, bypass: bool) {
    let (from, len) = (source.as_ptr(), source.len());
    let lead = target.addr().wrapping_neg() % 64;
    let trail = lead + (len - lead) / 64 * 64;
    // In assembly, because the compiler would turn such a loop back into `memcpy`.
    macro_rules! lines {
        ($($step:literal),+; $($last:literal)?) => {
            std::arch::asm!(
                "2:",
                "vmovdqu ymm0, [{from} + {at}]",
                "vmovdqu ymm1, [{from} + {at} + 32]",
                $($step,)+
                "add {at}, 64",
                "cmp {at}, {end}",
                "jb 2b",
                $($last,)?
                to = in(reg) target,
                from = in(reg) from,
                at = inout(reg) lead => _,
                end = in(reg) trail,
                out("ymm0") _,
                out("ymm1") _,
                options(nostack),
            )
        };
    }
    // SAFETY: the three copies cover `..lead`, `lead..trail` and `trail..len`. The middle one is
    // at least one whole line, aligned in the target. Prefetches never fault, and the `sfence`
    // orders the non-temporal stores before whatever publishes them.
    unsafe {
        target.copy_from_nonoverlapping(from, lead);
        if bypass {
            lines!(
                "vmovntdq [{to} + {at}], ymm0",
                "vmovntdq [{to} + {at} + 32], ymm1";
                "sfence"
            );
        } else {
            lines!(
                "prefetchw [{to} + {at} + 1024]",
                "prefetcht0 [{from} + {at} + 1024]",
                "vmovdqa [{to} + {at}], ymm0",
                "vmovdqa [{to} + {at} + 32], ymm1";
            );
        }
        std::arch::x86_64::_mm256_zeroupper();
        target
            .add(trail)
            .copy_from_nonoverlapping(from.add(trail), len - trail);
    }
}

#[cfg(test)]
mod tests {
    use super::Stores;

    #[test]
    fn copies_exactly_the_source_at_every_alignment() {
        let source: Vec<u8> = (0..8400_u32).map(|i| (i % 251) as u8 + 1).collect();
        let all = [Stores::Plain, Stores::Prefetching, Stores::NonTemporal];
        for (shift, stores) in (0..64).flat_map(|shift| all.map(|stores| (shift, stores))) {
            for len in (0..130).chain([6143, 6144, 6145, 8192, 8255, 8400]) {
                let (head, rest) = source[..len].split_at(len.min(shift % 25));
                let mut target = vec![0; 8600];
                // SAFETY: the target has room for the shift and the source.
                unsafe { super::frame(head, rest, target[shift..].as_mut_ptr(), stores) };
                let mut expected = vec![0; 8600];
                expected[shift..][..len].copy_from_slice(&source[..len]);
                assert!(target == expected, "{len} bytes at {shift}");
            }
        }
    }
}
