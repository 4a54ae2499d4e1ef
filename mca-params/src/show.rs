//! The listing that `mpi_show_mca_params` asks for.

use crate::value::list_items;
use crate::{ParamInfo, Source, Value};

crate::declare! {
    /// Lists parameters when a job starts, chosen by where their value came from: all, or any of
    /// default, file, api (code and --mca) and enviro, separated by commas.
    pub(crate) static SHOW: Shown = "mpi_show_mca_params", default "";
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Shown {
    default: bool,
    file: bool,
    api: bool,
    environment: bool,
}

impl Value for Shown {
    const KIND: &'static str = "list";

    fn parse(text: &str) -> Result<Self, String> {
        let mut shown = Self::default();
        for item in list_items(&text.to_ascii_lowercase()) {
            match (item, bool::parse(item)) {
                ("all", _) | (_, Ok(true)) => {
                    shown = Self {
                        default: true,
                        file: true,
                        api: true,
                        environment: true,
                    };
                }
                ("none", _) | (_, Ok(false)) => {}
                ("default", _) => shown.default = true,
                ("file", _) => shown.file = true,
                ("api", _) => shown.api = true,
                ("env" | "enviro" | "environ" | "environment", _) => shown.environment = true,
                _ => return Err("expected all, or any of default, file, api and enviro".into()),
            }
        }
        Ok(shown)
    }
}

impl Shown {
    pub(crate) fn lines<'a>(self, all: impl Iterator<Item = &'a ParamInfo>) -> Option<String> {
        let is_shown = |entry: &&ParamInfo| match entry.source() {
            Source::Default => self.default,
            // Open MPI's `--mca` travels in the environment, so its users ask for it as `enviro`.
            Source::Code => self.api || self.environment,
            Source::Environment(_) => self.environment,
            Source::File { .. } => self.file,
        };
        let line =
            |entry: &ParamInfo| format!("{}={} ({})", entry.name(), entry.value(), entry.source());
        let lines: Vec<_> = all.filter(is_shown).map(line).collect();
        (!lines.is_empty()).then(|| lines.join("\n"))
    }
}
