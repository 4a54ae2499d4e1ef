//! How an error becomes an exit status.

use std::fmt;

use anyhow::Error;
use bml::mca_params;

/// A mistake on the command line that parsing alone cannot see.
#[derive(Debug)]
pub struct Usage(pub String);

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

/// A failure that the user has been told of, by this process or another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Told {
    JobFailed,
    BadUsage,
}

impl Told {
    pub fn of(error: &Error) -> Self {
        if let Some(told) = error.downcast_ref() {
            return *told;
        }
        let is_usage = error.is::<Usage>()
            || error.is::<mca_params::Error>()
            || (error.downcast_ref::<bml::Error>())
                .is_some_and(|error| error.kind() == bml::ErrorKind::Parameter)
            || (error.downcast_ref::<bml_boot::Error>())
                .is_some_and(|error| error.kind() == bml_boot::ErrorKind::Environment);
        if is_usage {
            Self::BadUsage
        } else {
            Self::JobFailed
        }
    }

    pub fn status(self) -> u8 {
        match self {
            Self::JobFailed => 1,
            Self::BadUsage => 2,
        }
    }

    pub fn from_status(status: i32) -> Self {
        if status == 2 {
            Self::BadUsage
        } else {
            Self::JobFailed
        }
    }
}

impl fmt::Display for Told {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "exit status {}", self.status())
    }
}

impl std::error::Error for Told {}
