//! What `bml info` shows of one parameter.

use std::fmt;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::declare::{Declaration, Parsed};
use crate::{Reported, Source};

/// A declared parameter and its value, for listings.
///
/// It serialises as a map of `name`, `value`, `default`, `source`, `help`, `type` and `aliases`,
/// with `range` and `overridden_by` where they apply.
pub struct ParamInfo {
    pub(crate) declaration: Declaration,
    pub(crate) value: Parsed,
    pub(crate) default: Reported,
    pub(crate) source: Source,
    /// The source's precedence; 0 is the highest.
    pub(crate) level: usize,
    pub(crate) overridden_by: Option<&'static str>,
}

impl ParamInfo {
    /// The name that users type.
    pub fn name(&self) -> &'static str {
        self.declaration.name
    }

    /// Other spellings of the name.
    pub fn aliases(&self) -> &[&'static str] {
        &self.declaration.aliases
    }

    /// The help text, on one line.
    pub fn help(&self) -> &str {
        &self.declaration.help
    }

    /// The type's [`Value::KIND`](crate::Value::KIND), such as `size`.
    pub fn kind(&self) -> &'static str {
        self.declaration.kind
    }

    /// The accepted range in words, such as `at least 1 and at most 64`.
    pub fn range(&self) -> Option<&str> {
        self.declaration.range.as_deref()
    }

    /// The value when no source sets it.
    pub fn default(&self) -> &Reported {
        &self.default
    }

    /// The value that was loaded.
    pub fn value(&self) -> &Reported {
        &self.value.reported
    }

    /// Where the value came from.
    pub fn source(&self) -> &Source {
        &self.source
    }

    /// Whether no source sets the parameter.
    pub fn is_default(&self) -> bool {
        self.source == Source::Default
    }

    /// For an include or exclude list, the opposed list that is in force in its place.
    pub fn overridden_by(&self) -> Option<&'static str> {
        self.overridden_by
    }
}

impl fmt::Debug for ParamInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={} ({})", self.name(), self.value(), self.source)
    }
}

impl Serialize for ParamInfo {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("name", self.name())?;
        map.serialize_entry("value", self.value())?;
        map.serialize_entry("default", self.default())?;
        map.serialize_entry("source", self.source())?;
        map.serialize_entry("help", self.help())?;
        map.serialize_entry("type", self.kind())?;
        map.serialize_entry("aliases", self.aliases())?;
        if let Some(range) = self.range() {
            map.serialize_entry("range", range)?;
        }
        if let Some(winner) = self.overridden_by {
            map.serialize_entry("overridden_by", winner)?;
        }
        map.end()
    }
}

/// A setting that Open MPI knows and this program has no use for. Its text is safe to print.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Unused {
    pub(crate) name: String,
    pub(crate) value: String,
    pub(crate) source: Source,
}

impl Unused {
    /// The parameter's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The value, as it was typed.
    pub fn value(&self) -> &str {
        &self.value
    }

    /// Where it was set.
    pub fn source(&self) -> &Source {
        &self.source
    }
}
