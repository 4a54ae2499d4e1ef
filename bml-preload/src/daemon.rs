//! The command with which a launcher starts a daemon, and what must be added to it.
//!
//! `ssh` passes on no variables, so they go in the command. The runtimes have settings for part of
//! this, such as `orte_launch_agent`, but those belong to the user, and Hydra has none.

use crate::program::file_name;
use crate::variables::{self, Word};

/// Adds to the other host's own `LD_PRELOAD`, whichever shell the user has there.
const ADD_PRELOAD: &[u8] = br#"LD_PRELOAD=${LD_PRELOAD:+$LD_PRELOAD:}$0 exec env "$@""#;

/// Nothing of bml's would run on a host that lacks it, and Hydra would wait for that host's ranks.
const INSIST: &[u8] = br#"test -r "$0" && exec "$@"; echo "bml: error: bml is required, but is not carrying this job on $(uname -n): $0 is missing; install bml at the same path on every host" >&2; exit 1"#;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Daemon {
    /// It is started directly or by a batch system, and inherits the environment.
    Inheriting,
    /// Open MPI's. The argument at this index is a shell script that ends with its name.
    InScript(usize),
    /// Hydra's. The argument at this index is its path.
    Proxy(usize),
}

impl Daemon {
    /// The daemon that these arguments start, if any.
    pub fn find(arguments: &[Word]) -> Option<Self> {
        Self::find_hydras(arguments).or_else(|| Self::find_open_mpis(arguments))
    }

    fn find_hydras(arguments: &[Word]) -> Option<Self> {
        let index = arguments.windows(2).position(|pair| {
            let name = file_name(unquoted(&pair[0]));
            matches!(name, b"hydra_pmi_proxy" | b"hydra_bstrap_proxy") && pair[1].starts_with(b"--")
        })?;
        Some(match index {
            0 => Self::Inheriting,
            _ => Self::Proxy(index),
        })
    }

    fn find_open_mpis(arguments: &[Word]) -> Option<Self> {
        let option = (arguments.windows(3))
            .position(|it| matches!(&it[0][..], b"-mca" | b"--prtemca") && it[1] == b"ess")?;
        if unquoted(&arguments[option + 2]) != b"env" {
            return Some(Self::Inheriting);
        }
        // Only flags come between the script and that option.
        let is_script = |it: &Word| it.contains(&b' ') || it.ends_with(b"prted");
        let script = arguments[..option].iter().rposition(is_script);
        Some(
            script
                .filter(|index| *index > 0)
                .map_or(Self::Inheriting, Self::InScript),
        )
    }

    /// Makes the command carry what the daemon needs of `environment`.
    pub fn equip(self, arguments: &mut Vec<Word>, environment: &[Word]) {
        let libraries = variables::our_libraries(environment);
        match self {
            Self::Inheriting => {}
            Self::InScript(index) => {
                let mut words = vec![&b"env"[..]];
                words.extend(variables::forwarded(environment).map(Vec::as_slice));
                if !libraries.is_empty() {
                    words.extend([&b"/bin/sh"[..], b"-c", ADD_PRELOAD, &libraries]);
                }
                let added = words.into_iter().flat_map(|it| [quote(it), vec![b' ']]);
                let start = last_command(&arguments[index]);
                arguments[index].splice(start..start, added.flatten());
            }
            // Hydra passes on the rest itself. It quotes the path only if a shell will read it.
            Self::Proxy(index) if is_plain(&libraries) => {
                let mut added = Vec::new();
                let has_shell = arguments[index].starts_with(b"\"");
                if let Some(library) = variables::required(&libraries).filter(|_| has_shell) {
                    added.extend([&b"/bin/sh"[..], b"-c", INSIST, library].map(quote));
                }
                added.extend([b"env".to_vec(), [b"LD_PRELOAD=", &libraries[..]].concat()]);
                arguments.splice(index..index, added);
            }
            Self::Proxy(_) => {}
        }
    }
}

fn unquoted(word: &[u8]) -> &[u8] {
    let inner = word
        .strip_prefix(b"\"")
        .and_then(|it| it.strip_suffix(b"\""));
    inner.unwrap_or(word)
}

/// Where the last command of a script begins.
fn last_command(script: &[u8]) -> usize {
    let (mut start, mut open_quote, mut is_escaped) = (0, None, false);
    for (index, &byte) in script.iter().enumerate() {
        match (open_quote, byte) {
            _ if is_escaped => is_escaped = false,
            (None | Some(b'"'), b'\\') => is_escaped = true,
            (None, b'"' | b'\'') => open_quote = Some(byte),
            (Some(quote), _) if quote == byte => open_quote = None,
            (None, b';') => start = index + 1,
            (None, b'&' | b'|') if script[..index].ends_with(&[byte]) => start = index + 1,
            _ => {}
        }
    }
    start
}

fn is_plain(word: &[u8]) -> bool {
    let is_plain =
        |byte: &u8| !byte.is_ascii() || byte.is_ascii_alphanumeric() || b"/._-+@:,".contains(byte);
    !word.is_empty() && word.iter().all(is_plain)
}

/// For `sh` and `csh` alike: the latter expands `!` even between single quotes.
fn quote(word: &[u8]) -> Word {
    if is_plain(word) {
        return word.to_vec();
    }
    let mut quoted = vec![b'\''];
    for &byte in word {
        match byte {
            b'\'' | b'!' => quoted.extend([b'\'', b'\\', byte, b'\'']),
            _ => quoted.push(byte),
        }
    }
    quoted.push(b'\'');
    quoted
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;
    use std::process::Command;

    use super::*;

    fn words(text: &str) -> Vec<Word> {
        text.split('|').map(Word::from).collect()
    }

    #[test]
    fn daemons_are_told_from_ranks() {
        use Daemon::*;
        for (command, expected) in [
            (
                r#"ssh|-x|b|  orted|--daemonize|-mca|ess|"env""#,
                Some(InScript(3)),
            ),
            (r#"ssh|b|prted|--prtemca|ess|"env""#, Some(InScript(2))),
            (r#"srun|-N1|orted|-mca|ess|"slurm""#, Some(Inheriting)),
            (
                r#"ssh|-x|b|"/m/hydra_pmi_proxy"|--control-port"#,
                Some(Proxy(3)),
            ),
            (
                "rsh|b|/i/hydra_bstrap_proxy|--a|/i/hydra_pmi_proxy|--b",
                Some(Proxy(2)),
            ),
            ("/m/hydra_pmi_proxy|--control-port", Some(Inheriting)),
            ("pgrep|orted", None),
            ("ls|/m/hydra_pmi_proxy", None),
        ] {
            assert_eq!(Daemon::find(&words(command)), expected, "{command}");
        }
    }

    #[test]
    fn the_last_command_is_outside_quotes() {
        for (before, last) in [
            ("", " orted"),
            ("PATH=/a:$PATH ; export PATH ;", " /a/orted"),
            ("module load mpi &&", " orted"),
            ("a;", r#" wrap 'b; c' "d\"; e" \; 2>&1 orted"#),
        ] {
            assert_eq!(
                last_command([before, last].concat().as_bytes()),
                before.len()
            );
        }
    }

    #[test]
    fn any_value_reaches_the_daemon_as_it_is() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..100 {
            let letters = b"a '\"\\$`!;&|*(\n=#~\xff";
            let value = Vec::from_iter((0..12).map(|_| letters[random.usize(..letters.len())]));
            let mut arguments = words("ssh|b|A=1; B=2 printenv BML_MCA_x B");
            let environment = [[b"BML_MCA_x=", &value[..]].concat()];
            Daemon::InScript(2).equip(&mut arguments, &environment);
            let script = OsStr::from_bytes(&arguments[2]);
            let output = Command::new("sh").arg("-c").arg(script).output().unwrap();
            assert_eq!(output.stdout, [&value[..], b"\n2\n"].concat(), "{script:?}");
        }
    }

    #[test]
    fn no_command_causes_a_panic() {
        let pieces = words(r#"-mca|ess|env|"env"|"|'|\|| orted|prted|hydra_pmi_proxy|--a|;|&"#);
        let environment = words("LD_PRELOAD=/l/libbml_preload.so|BML_MCA_");
        let mut random = fastrand::Rng::with_seed(2);
        let mut found = 0;
        for _ in 0..100_000 {
            let count = random.usize(..10);
            let mut arguments =
                Vec::from_iter((0..count).map(|_| pieces[random.usize(..pieces.len())].clone()));
            if let Some(daemon) = Daemon::find(&arguments) {
                let program = arguments[0].clone();
                daemon.equip(&mut arguments, &environment);
                assert_eq!(arguments[0], program);
                found += 1;
            }
        }
        assert!(found > 1000);
    }
}
