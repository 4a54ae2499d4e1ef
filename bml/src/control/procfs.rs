//! What `/proc` says of a process that cannot speak for itself.

use std::collections::HashMap;
use std::fs;

/// Why a process does not run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Halt {
    Signal,
    /// A debugger holds it, or a tracer does for a moment.
    Tracer,
}

/// Whether `/proc` numbers processes as this one's PID namespace does.
fn is_ours() -> bool {
    fs::read_link("/proc/self").is_ok_and(|it| *it == *std::process::id().to_string())
}

pub(super) fn read(pid: u32, file: &str) -> Option<Vec<u8>> {
    is_ours().then(|| fs::read(format!("/proc/{pid}/{file}")).ok())?
}

pub(super) fn halt(pid: u32) -> Option<Halt> {
    match parse_stat(&read(pid, "stat")?)? {
        ('T', _) => Some(Halt::Signal),
        ('t', _) => Some(Halt::Tracer),
        _ => None,
    }
}

/// The state and the parent. The program's name comes before them, and may hold anything.
pub(super) fn parse_stat(stat: &[u8]) -> Option<(char, u32)> {
    let rest = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
    let mut fields = rest.split_ascii_whitespace();
    Some((fields.next()?.parse().ok()?, fields.next()?.parse().ok()?))
}

/// The effective user.
pub(super) fn user(pid: u32) -> Option<u32> {
    line_of(pid, "status", "Uid:", 1)
}

/// Whether it has as many descriptors open as it may, and so cannot accept a client.
pub(super) fn is_out_of_descriptors(pid: u32) -> bool {
    let Some(limit) = line_of(pid, "limits", "Max open files", 0) else {
        return false;
    };
    let open = numbered(&format!("/proc/{pid}/fd")).filter(|it| *it < limit);
    open.count() >= limit as usize
}

fn line_of(pid: u32, file: &str, start: &str, field: usize) -> Option<u32> {
    let bytes = read(pid, file)?;
    let text = String::from_utf8_lossy(&bytes);
    let line = text.lines().find_map(|line| line.strip_prefix(start))?;
    line.split_ascii_whitespace().nth(field)?.parse().ok()
}

/// The stopped processes that the caller may look into, by the inodes of their sockets.
pub(super) fn stopped_by_socket() -> HashMap<u64, u32> {
    let sockets = |pid: u32| {
        numbered(&format!("/proc/{pid}/fd")).filter_map(move |descriptor| {
            let target = fs::read_link(format!("/proc/{pid}/fd/{descriptor}")).ok()?;
            let inode = target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']');
            Some((inode?.parse().ok()?, pid))
        })
    };
    let stopped = numbered("/proc").filter(|pid| halt(*pid).is_some());
    stopped.flat_map(sockets).collect()
}

fn numbered(folder: &str) -> impl Iterator<Item = u32> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_programs_name_cannot_pass_for_its_state() {
        assert_eq!(parse_stat(b"7 (a) T 1 (\xff) S 42 7 7"), Some(('S', 42)));
        assert_eq!(parse_stat(b"7 (a"), None);
    }
}
