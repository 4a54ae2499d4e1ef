//! Loading parameters, and reading them.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use crate::declare::ParamId;
use crate::error::excerpt;
use crate::precedence::{Environment, Sources};
use crate::resolve::Resolved;
use crate::show::SHOW;
use crate::{
    BTL, Error, ErrorKind, Filter, InterfaceList, Param, ParamInfo, Source, Transports, Unused,
    Value, names,
};

/// The checked values of all declared parameters. Clones share them.
#[derive(Clone)]
pub struct Params(Arc<Loaded>);

struct Loaded {
    /// In order of name.
    entries: Vec<ParamInfo>,
    index: HashMap<ParamId, usize>,
    unused: Vec<Unused>,
    warnings: Vec<String>,
}

impl Params {
    pub(crate) fn new(resolved: Resolved) -> Self {
        let Resolved {
            entries,
            unused,
            warnings,
        } = resolved;
        let index = entries
            .iter()
            .map(|entry| entry.declaration.id)
            .zip(0..)
            .collect();
        Self(Arc::new(Loaded {
            entries,
            index,
            unused,
            warnings,
        }))
    }

    /// Starts from the usual sources, to add to them or leave some out.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Loads from the usual sources: the environment and the user's and system's files.
    pub fn load() -> Result<Self, Error> {
        Self::builder().load()
    }

    fn entry<T>(&self, param: &Param<T>) -> &ParamInfo {
        let index = self.0.index.get(&param.id());
        &self.0.entries[*index.unwrap_or_else(|| {
            panic!(
                "the linker dropped the registration of {}: link with --whole-archive",
                param.name()
            )
        })]
    }

    /// A parameter's value. This is a table look-up and a clone, so keep it off the data path.
    pub fn get<T: Value>(&self, param: &Param<T>) -> T {
        let value = self.entry(param).value.value.downcast_ref::<T>();
        value
            .expect("a parameter is parsed as its declared type")
            .clone()
    }

    /// Where a parameter's value came from.
    pub fn source<T>(&self, param: &Param<T>) -> &Source {
        &self.entry(param).source
    }

    /// Whether no source sets the parameter. One that is set to its default value is not default.
    pub fn is_default<T>(&self, param: &Param<T>) -> bool {
        self.entry(param).is_default()
    }

    /// Whichever of two opposed lists has the higher source. An empty list does not compete.
    ///
    /// Declare `exclude` with `opposes`, so that loading refuses both lists at one level.
    pub fn filter(&self, include: &Param<InterfaceList>, exclude: &Param<InterfaceList>) -> Filter {
        let (included, excluded) = (self.get(include), self.get(exclude));
        let outranked =
            !excluded.is_empty() && self.entry(exclude).level < self.entry(include).level;
        if included.is_empty() || outranked {
            Filter::Exclude(excluded)
        } else {
            Filter::Include(included)
        }
    }

    /// What the user should be told, such as misspelt names. Each is one line, safe to print.
    pub fn warnings(&self) -> &[String] {
        &self.0.warnings
    }

    /// The settings that Open MPI knows and this program has no use for.
    pub fn unused(&self) -> &[Unused] {
        &self.0.unused
    }

    /// Every declared parameter, in order of name.
    pub fn iter(&self) -> impl Iterator<Item = &ParamInfo> {
        self.0
            .entries
            .chunk_by(|a, b| a.name() == b.name())
            .map(|same_name| &same_name[0])
    }

    /// The `name=value (source)` lines that `mpi_show_mca_params` asks for, without a final
    /// newline, or `None` if there are none. One process of a job should print them.
    pub fn show_mca_params(&self) -> Option<String> {
        self.get(&SHOW).lines(self.iter())
    }

    /// Chooses among the `known` transports by the `btl` parameter.
    ///
    /// `self` may always be named and is never left out, and `vader` means `sm`. It is an error to
    /// include a name that neither `known` nor Open MPI has.
    pub fn transports(&self, known: &[&str]) -> Result<Transports, Error> {
        Transports::choose(known, &self.get(&BTL), self.source(&BTL))
    }

    /// The parameter with this name or alias. The error suggests a similar name.
    pub fn find(&self, name: &str) -> Result<&ParamInfo, Error> {
        let normal = names::normalise(name);
        let declared = names::declared(
            &normal,
            self.0.entries.iter().map(|entry| &entry.declaration),
        );
        self.iter()
            .find(|entry| Some(entry.name()) == declared)
            .ok_or_else(|| {
                let all: Vec<_> = self.iter().map(ParamInfo::name).collect();
                let advice = names::advice(names::closest(&normal, &all));
                Error::new(
                    ErrorKind::Unknown,
                    format!("unknown parameter {}; {advice}", excerpt(name)),
                )
            })
    }
}

/// Every parameter at its default.
///
/// # Panics
///
/// If a declaration's own default is invalid.
impl Default for Params {
    fn default() -> Self {
        Self::builder()
            .isolated()
            .load()
            .unwrap_or_else(|error| panic!("{error}"))
    }
}

impl fmt::Debug for Params {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries(self.iter().filter(|entry| !entry.is_default()))
            .finish()
    }
}

/// Chooses the sources that [`Params`] are loaded from.
#[derive(Clone, Default)]
#[must_use]
pub struct Builder(Sources);

// Leaves out the environment, which may hold secrets.
impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("set", &self.0.set)
            .field("tune", &self.0.tune)
            .finish_non_exhaustive()
    }
}

impl Builder {
    /// Sets a parameter, as `--mca` does. The last call for a name wins.
    pub fn set(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.0.set.push((name.into(), value.to_string()));
        self
    }

    /// Adds a file, as `--tune` does. Earlier files prevail over later ones.
    pub fn tune(mut self, path: impl Into<PathBuf>) -> Self {
        self.0.tune.push(path.into());
        self
    }

    /// Reads neither the environment nor any file that was not named, as a test needs.
    pub fn isolated(mut self) -> Self {
        self.0.environment = Some(Environment::default());
        self.0.system_dir = None;
        self
    }

    /// Leaves `OMPI_MCA_*` unread, for code that runs inside an MPI library, whose variables they are.
    pub fn ignore_ompi_env(mut self) -> Self {
        self.0.read_ompi_env = false;
        self
    }

    /// Reads `variables` in place of the process's environment. They also locate the user's files.
    #[doc(hidden)]
    pub fn environment(
        mut self,
        variables: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    ) -> Self {
        let variables = variables
            .into_iter()
            .map(|(name, value)| (name.into(), value.into()));
        self.0.environment = Some(Environment(variables.collect()));
        self
    }

    /// Looks for the system's files and the override file in `dir`, in place of `/etc/bml`.
    #[doc(hidden)]
    pub fn system_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.0.system_dir = Some(dir.into());
        self
    }

    /// Reads the sources and checks every declared parameter.
    pub fn load(self) -> Result<Params, Error> {
        self.0.load().map(Params::new)
    }
}
