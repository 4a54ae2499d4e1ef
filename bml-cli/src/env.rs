//! `bml env`: the variables that put an MPI library on the libfabric provider.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::args::{Env, Runtime};
use crate::failure::Usage;
use crate::output;

const PROVIDER: &str = "libbml-fi.so";

const OPEN_MPI: &[(&str, &str)] = &[
    ("OMPI_MCA_pml", "cm"),
    ("OMPI_MCA_mtl", "ofi"),
    ("OMPI_MCA_mtl_ofi_provider_include", "bml"),
    // mpirun takes only its own variables to other hosts. These add ours, for releases 4 and 5.
    // The first is the list that `--tune` files fill; `mca_base_env_list` would forbid `-x`.
    (
        "OMPI_MCA_mca_base_env_list_internal",
        "FI_PROVIDER_PATH;FI_PROVIDER",
    ),
    (
        "PMIX_MCA_pmdl_ompi_include_envars",
        "OMPI_*,OPAL_*,FI_PROVIDER*,BML_MCA_*",
    ),
];
const MPICH: &[(&str, &str)] = &[
    ("MPIR_CVAR_CH4_NETMOD", "ofi"),
    ("MPIR_CVAR_NOLOCAL", "1"),
    // The provider has neither, but unless told so MPICH has every send wait for its delivery.
    ("MPIR_CVAR_CH4_OFI_ENABLE_RMA", "0"),
    ("MPIR_CVAR_CH4_OFI_ENABLE_ATOMICS", "0"),
    // Intel MPI would keep to its own shared memory within a host.
    ("I_MPI_FABRICS", "ofi"),
];

pub fn show(args: &Env) -> Result<()> {
    let folder = find_provider(args.provider_dir.as_deref())?;
    let Some(folder) = folder.to_str().filter(|folder| !folder.contains(':')) else {
        bail!(
            "FI_PROVIDER_PATH cannot hold {}; move {PROVIDER}",
            folder.display()
        );
    };
    let selection = match args.runtime {
        Runtime::Openmpi => OPEN_MPI,
        Runtime::Mpich => MPICH,
    };
    let provider = [("FI_PROVIDER_PATH", folder), ("FI_PROVIDER", "bml")];
    let export = |(name, value): &(&str, &str)| format!("export {name}={}\n", quote(value));
    output::print(String::from_iter(
        provider.iter().chain(selection).map(export),
    ))
}

fn find_provider(named: Option<&Path>) -> Result<PathBuf> {
    let places = match named {
        Some(folder) => vec![folder.to_owned()],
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
