//! Reading a launcher's environment variables.

use std::ffi::OsString;

use crate::limits::check_place;
use crate::{Error, ErrorKind};

/// The environment of this process, or of an ancestor.
pub(crate) struct Variables<'a>(pub &'a dyn Fn(&str) -> Option<OsString>);

impl Variables<'_> {
    pub fn of_process() -> Self {
        Self(&|name| std::env::var_os(name))
    }

    /// An empty variable, as a script's unset `$X` leaves it, counts as absent.
    pub fn has(&self, name: &str) -> bool {
        !self.text(name).is_empty()
    }

    pub fn text(&self, name: &str) -> String {
        let value = (self.0)(name).unwrap_or_default();
        value.to_string_lossy().trim().to_owned()
    }

    pub fn number(&self, name: &str) -> Result<u32, Error> {
        let text = self.text(name);
        text.parse().map_err(|_| {
            misconfigured(format!(
                "{name} must be a whole number from 0 up, not \"{text:.40}\""
            ))
        })
    }

    pub fn place(&self, rank_name: &str, size_name: &str) -> Result<(u32, u32), Error> {
        let (rank, size) = (self.number(rank_name)?, self.number(size_name)?);
        check_place(rank, size, &format!("{rank_name} and {size_name}"))?;
        Ok((rank, size))
    }
}

pub(crate) fn misconfigured(message: impl AsRef<str>) -> Error {
    Error::new(ErrorKind::Environment, message)
}
