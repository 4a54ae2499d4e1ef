//! Environments, as lists of `NAME=value`.

use crate::program::file_name;

pub type Word = Vec<u8>;

const PRELOAD: &[u8] = b"LD_PRELOAD=";
const THIS_LIBRARY: &[u8] = b"libbml_preload.so";
const REQUIRE_LIBRARY: &[u8] = b"libbml_require.so";
const OUR_LIBRARIES: [&[u8]; 2] = [THIS_LIBRARY, REQUIRE_LIBRARY];
/// What ranks on every host must see, and Open MPI would leave behind.
const FORWARDED: [&[u8]; 3] = [b"FI_PROVIDER", b"BML_MCA_", b"MPI4PY_RC_RECV_MPROBE="];

pub fn forwarded(environment: &[Word]) -> impl Iterator<Item = &Word> {
    let is_forwarded = |entry: &&Word| FORWARDED.iter().any(|start| entry.starts_with(start));
    (environment.iter().filter(is_forwarded)).filter(|entry| entry.contains(&b'='))
}

fn libraries(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    (list.split(|byte| b": ".contains(byte))).filter(|path| !path.is_empty())
}

/// bml's part of `LD_PRELOAD`. The rest is the user's, and may not exist on other hosts.
pub fn our_libraries(environment: &[Word]) -> Word {
    let list = environment.iter().find_map(|it| it.strip_prefix(PRELOAD));
    let is_ours = |path: &&[u8]| OUR_LIBRARIES.contains(&file_name(path));
    Vec::from_iter(libraries(list.unwrap_or_default()).filter(is_ours)).join(&b':')
}

/// The library of `bml env --require`, if it is in this list.
pub fn required(list: &[u8]) -> Option<&[u8]> {
    libraries(list).find(|path| file_name(path) == REQUIRE_LIBRARY)
}

/// Takes this library out of `LD_PRELOAD`.
pub fn stay_behind(environment: &mut Vec<Word>) {
    environment.retain_mut(|entry| {
        let Some(list) = entry.strip_prefix(PRELOAD) else {
            return true;
        };
        let others = libraries(list).filter(|path| file_name(path) != THIS_LIBRARY);
        *entry = [PRELOAD, &Vec::from_iter(others).join(&b':')].concat();
        entry != PRELOAD
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_libraries_stay_on_their_host_and_in_their_ranks() {
        let mut environment =
            vec![b"LD_PRELOAD=a.so /l/libbml_preload.so:/l/libbml_require.so".to_vec()];
        assert_eq!(
            our_libraries(&environment),
            b"/l/libbml_preload.so:/l/libbml_require.so"
        );
        stay_behind(&mut environment);
        assert_eq!(environment, [b"LD_PRELOAD=a.so:/l/libbml_require.so"]);

        let mut environment = vec![b"LD_PRELOAD=/l/libbml_preload.so".to_vec(), b"A=".to_vec()];
        stay_behind(&mut environment);
        assert_eq!(environment, [b"A="]);
    }
}
