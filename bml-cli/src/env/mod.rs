//! `bml env`: the variables that put an MPI library on the libfabric provider, or PyTorch on bml.

mod mptcp;
mod preload;
mod settings;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::args::{Env, Runtime};
use crate::failure::Usage;
use crate::{output, program};

const PROVIDER: &str = "libbml-fi.so";

pub fn show(args: &Env) -> Result<()> {
    match args.runtime {
        Runtime::Torch if args.require || args.no_preload || args.provider_dir.is_some() => {
            bail!(Usage(
                "--require, --no-preload and --provider-dir are for MPI; `bml env torch` needs none"
                    .into()
            ))
        }
        Runtime::Torch => print_exports(&settings::of(args.runtime)),
        _ => show_mpi(args),
    }
}

fn print_exports(exports: &[(&str, &str)]) -> Result<()> {
    let export = |(name, value): &(&str, &str)| format!("export {name}={}\n", quote(value));
    output::print(String::from_iter(exports.iter().map(export)))
}

fn show_mpi(args: &Env) -> Result<()> {
    let folder = find_provider(args.provider_dir.as_deref())?;
    let Some(folder) = folder.to_str().filter(|folder| !folder.contains(':')) else {
        bail!(
            "FI_PROVIDER_PATH cannot hold {}; move {PROVIDER}",
            folder.display()
        );
    };
    let launcher = match args.no_preload {
        true => Err("--no-preload was given; leave it out".to_owned()),
        false => preload::find(folder, preload::LAUNCHER),
    };
    let required = args
        .require
        .then(|| preload::find(folder, preload::REQUIRE));
    let required = (required.transpose()).map_err(|why| Usage(format!("--require: {why}")))?;
    let libraries = preload::list(launcher.iter().chain(&required))?;

    let mut exports = vec![("FI_PROVIDER_PATH", folder), ("FI_PROVIDER", "bml")];
    exports.extend(settings::of(args.runtime));
    exports.extend(libraries.as_deref().map(|list| ("LD_PRELOAD", list)));
    print_exports(&exports)?;

    let is_hydra = !matches!(args.runtime, Runtime::Openmpi);
    let gaps = match launcher {
        Ok(_) => mptcp::gaps(is_hydra, quote),
        Err(why) if is_hydra => vec![format!("{}: {why}", mptcp::UNPROTECTED)],
        Err(why) => vec![format!(
            "{}, and Open MPI 4 passes BML_MCA_* to other hosts only with -x: {why}",
            mptcp::UNPROTECTED
        )],
    };
    for gap in gaps {
        output::note(&format!("bml: warning: {gap}\n"));
    }
    Ok(())
}

fn find_provider(named: Option<&Path>) -> Result<PathBuf> {
    let places = match named {
        Some(folder) => vec![folder.to_owned()],
        None if program::is_python() => bail!(Usage(format!(
            "the Python package has no libfabric provider ({PROVIDER}), which MPI programs need; \
             run `make install` in bml's source and use that command, or name the provider's \
             folder with --provider-dir"
        ))),
        None => {
            let command = std::env::current_exe().context("cannot find this command's folder")?;
            let beside = command.parent().unwrap_or(&command);
            vec![beside.to_owned(), beside.join("../lib/libfabric")]
        }
    };
    if let Some(found) = places.iter().find(|place| place.join(PROVIDER).is_file()) {
        return Ok(found.canonicalize()?);
    }
    let places = Vec::from_iter(places.iter().map(|place| place.display().to_string()));
    bail!(Usage(format!(
        "{PROVIDER} is not in {}; run `make build` or `make install`, or name its folder with \
         --provider-dir",
        places.join(" or ")
    )))
}

fn quote(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-".contains(c);
    match word.chars().all(is_plain) {
        true => word.to_owned(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}
