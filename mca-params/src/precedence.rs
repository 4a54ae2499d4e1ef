//! Gathering the sources in their order of precedence.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, io};

use crate::declare::declarations;
use crate::error::excerpt;
use crate::layer::{self, Layer, Setting};
use crate::names::{self, BML_PREFIX, OMPI_PREFIX};
use crate::resolve::{self, Resolved};
use crate::value::list_items;
use crate::{Error, ErrorKind, Source, file};

crate::declare! {
    /// Parameter files to read in place of the user's and the system's, separated by commas; the
    /// leftmost prevails. The word none reads neither.
    static PARAM_FILES: String = "mca_base_param_files", default "", alias "mca_param_files";
}

const SYSTEM_DIR: &str = "/etc/bml";
const OVERRIDE_FILE: &str = "mca-params-override.conf";
const USUAL_FILES: [&str; 2] = ["mca-params.conf", "mca-params.toml"];

/// What to read.
#[derive(Clone)]
pub(crate) struct Sources {
    pub set: Vec<(String, String)>,
    pub tune: Vec<PathBuf>,
    /// `None` stands for the process's own.
    pub environment: Option<Environment>,
    pub system_dir: Option<PathBuf>,
    pub read_ompi_env: bool,
}

impl Default for Sources {
    fn default() -> Self {
        Self {
            set: Vec::new(),
            tune: Vec::new(),
            environment: None,
            system_dir: Some(SYSTEM_DIR.into()),
            read_ompi_env: true,
        }
    }
}

impl Sources {
    /// Reads the sources and checks every declared parameter.
    pub fn load(mut self) -> Result<Resolved, Error> {
        let environment = self
            .environment
            .take()
            .unwrap_or_else(|| Environment(env::vars_os().collect()));
        let mut layers = vec![
            self.override_layer()?,
            self.code_layer()?,
            environment.layer(BML_PREFIX),
        ];
        if self.read_ompi_env {
            layers.push(environment.layer(OMPI_PREFIX));
        }
        for path in &self.tune {
            layers.push(file::load(&environment.expand_home(path))?);
        }

        let mut lowest = match named_files(&mut layers, &environment)? {
            Some(named) => named,
            None => self.usual_files(&environment)?,
        };
        let warnings = drop_file_lists(&mut lowest);
        layers.append(&mut lowest);
        resolve::resolve(layers, warnings)
    }

    fn override_layer(&self) -> Result<Layer, Error> {
        let path = self.system_dir.as_ref().map(|dir| dir.join(OVERRIDE_FILE));
        let layer = path
            .filter(|path| !is_absent(path))
            .map(|path| file::load(&path))
            .transpose()?;
        Ok(Layer {
            is_override: true,
            ..layer.unwrap_or_default()
        })
    }

    fn code_layer(&self) -> Result<Layer, Error> {
        let setting = |(name, text): &(String, String)| {
            if names::is_well_formed(name.trim()) {
                return Ok(Setting::new(name, text, Source::Code));
            }
            let (source, name) = (Source::Code, excerpt(name));
            let message =
                format!("{source}: {name} is not a parameter name: expected --mca NAME VALUE");
            Err(Error::new(ErrorKind::Syntax, message))
        };
        self.set.iter().map(setting).collect()
    }

    fn usual_files(&self, environment: &Environment) -> Result<Vec<Layer>, Error> {
        // After `su`, HOME often names a folder that the process may not enter.
        let user_dir = environment.user_dir().filter(|dir| dir.exists());
        user_dir
            .iter()
            .chain(&self.system_dir)
            .flat_map(|dir| USUAL_FILES.map(|name| dir.join(name)))
            .filter(|path| !is_absent(path))
            .map(|path| file::load(&path))
            .collect()
    }
}

/// A dangling link or a forbidden folder is not absence: loading it reports the cause.
fn is_absent(path: &Path) -> bool {
    use io::ErrorKind::{NotADirectory, NotFound};
    path.symlink_metadata()
        .is_err_and(|error| matches!(error.kind(), NotFound | NotADirectory))
}

/// The files that `mca_base_param_files` names, if one of the `higher` layers sets it.
fn named_files(
    higher: &mut [Layer],
    environment: &Environment,
) -> Result<Option<Vec<Layer>>, Error> {
    let declarations = declarations();
    higher
        .iter_mut()
        .for_each(|layer| layer.resolve_aliases(&declarations));
    let Some(winner) = layer::winners(higher)?.remove(PARAM_FILES.name()) else {
        return Ok(None);
    };
    let load = |path| {
        file::load(&environment.expand_home(Path::new(path))).map_err(|error| match error.kind() {
            ErrorKind::File => {
                let (name, source) = (PARAM_FILES.name(), &winner.setting.source);
                Error::new(
                    ErrorKind::File,
                    format!("{error}; named by {name} ({source})"),
                )
            }
            _ => error,
        })
    };
    let list = winner.setting.text(",");
    let paths = list_items(&list).filter(|path| !path.eq_ignore_ascii_case("none"));
    paths.map(load).collect::<Result<_, _>>().map(Some)
}

/// Removes `mca_base_param_files` from the files that it would have chosen, with a warning for each.
fn drop_file_lists(layers: &mut [Layer]) -> Vec<String> {
    let declarations = declarations();
    let name = PARAM_FILES.name();
    let mut warnings = Vec::new();
    for layer in layers {
        layer.resolve_aliases(&declarations);
        let dropped = layer
            .settings
            .extract_if(.., |setting| setting.name == name)
            .last();
        warnings.extend(dropped.map(|Setting { source, .. }| {
            format!("{source}: {name} has no effect here; set it in the environment, with --mca or in a --tune file")
        }));
    }
    warnings
}

#[derive(Clone, Default)]
pub(crate) struct Environment(pub BTreeMap<OsString, OsString>);

impl Environment {
    /// The variables whose names begin with `prefix`, in any case.
    fn layer(&self, prefix: &str) -> Layer {
        let setting = |(name, value): (&OsString, &OsString)| {
            let name = name.to_string_lossy();
            names::has_prefix(&name, prefix).then(|| {
                Setting::new(
                    &name,
                    &value.to_string_lossy(),
                    Source::Environment(name.to_string()),
                )
            })
        };
        self.0.iter().filter_map(setting).collect()
    }

    fn absolute_path(&self, variable: &str) -> Option<&Path> {
        self.0
            .get(&OsString::from(variable))
            .map(Path::new)
            .filter(|path| path.is_absolute())
    }

    fn user_dir(&self) -> Option<PathBuf> {
        match self.absolute_path("XDG_CONFIG_HOME") {
            Some(config) => Some(config.join("bml")),
            None => Some(self.absolute_path("HOME")?.join(".config/bml")),
        }
    }

    fn expand_home(&self, path: &Path) -> PathBuf {
        match (path.strip_prefix("~"), self.absolute_path("HOME")) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => path.to_owned(),
        }
    }
}
