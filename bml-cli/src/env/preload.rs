//! The libraries that `bml env` puts in `LD_PRELOAD`.

use std::env::{self, VarError};
use std::path::Path;

use anyhow::{Result, bail};

pub const LAUNCHER: &str = "libbml_preload.so";
pub const REQUIRE: &str = "libbml_require.so";

/// The library's path, or why it cannot be preloaded and the remedy.
pub fn find(folder: &str, name: &str) -> Result<String, String> {
    let path = format!("{folder}/{name}");
    // The loader splits at spaces, and Hydra hands its words to a shell without quoting them.
    let is_odd = |c: &char| c.is_ascii() && !c.is_ascii_alphanumeric() && !"/._-+@,".contains(*c);
    if let Some(odd) = folder.chars().find(is_odd) {
        return Err(format!(
            "{name} cannot be preloaded from a path with {odd:?}; install bml in another folder"
        ));
    }
    match Path::new(&path).is_file() {
        true => Ok(path),
        false => Err(format!(
            "{path} is missing; run `make build` or `make install`"
        )),
    }
}

/// The user's own libraries and then these, in place of any from an earlier `bml env`. Nothing if
/// the variable needs no value.
pub fn list<'a>(ours: impl Iterator<Item = &'a String>) -> Result<Option<String>> {
    let before = match env::var("LD_PRELOAD") {
        Err(VarError::NotUnicode(_)) => bail!("LD_PRELOAD is not UTF-8; set it after `bml env`"),
        before => before.unwrap_or_default(),
    };
    let is_users =
        |path: &&str| !path.is_empty() && !path.ends_with(LAUNCHER) && !path.ends_with(REQUIRE);
    let mut paths = Vec::from_iter(before.split([':', ' ']).filter(is_users));
    for path in ours {
        paths.push(path);
    }
    Ok((!before.is_empty() || !paths.is_empty()).then(|| paths.join(":")))
}
