//! TOML, flattened: a table's name and a key join with an underscore.

use toml::de::{DeTable, DeValue};

use super::parsed::{Assignment, Mistake};
use crate::names::{self, MAX_NAME_BYTES};

pub(super) fn parse(text: &str) -> Result<Vec<Assignment>, Mistake> {
    let lines = Lines(text.match_indices('\n').map(|(offset, _)| offset).collect());
    let table = DeTable::parse(text).map_err(|error| {
        let line = lines.at(error.span().map_or(0, |span| span.start));
        Mistake::new(line, format!("invalid TOML: {}", error.message()))
    })?;
    let mut assignments = Vec::new();
    flatten("", table.get_ref(), &lines, &mut assignments)?;
    // Tables are sorted by key, and of two spellings of one name the later must win.
    assignments.sort_by_key(|assignment| assignment.line);
    Ok(assignments)
}

/// The offsets of the line ends.
struct Lines(Vec<usize>);

impl Lines {
    fn at(&self, offset: usize) -> usize {
        self.0.partition_point(|&end| end < offset) + 1
    }
}

/// The limit on a name's length also bounds the recursion.
fn flatten(
    prefix: &str,
    table: &DeTable<'_>,
    lines: &Lines,
    assignments: &mut Vec<Assignment>,
) -> Result<(), Mistake> {
    for (key, value) in table {
        let line = lines.at(key.span().start);
        let name = format!("{prefix}{}", key.get_ref().trim());
        if !names::is_well_formed(&name) {
            let cause = format!(
                "expected a name of at most {MAX_NAME_BYTES} letters, digits and underscores"
            );
            return Err(Mistake::new(line, cause));
        }
        let items = match value.get_ref() {
            DeValue::Table(inner) => {
                flatten(&format!("{name}_"), inner, lines, assignments)?;
                continue;
            }
            DeValue::Array(items) => items.iter().map(|item| scalar(item.get_ref())).collect(),
            other => scalar(other).map(|text| vec![text]),
        };
        let items = items.ok_or_else(|| {
            Mistake::new(
                line,
                format!("{name} must be a string, a number, a boolean or a list of those"),
            )
        })?;
        assignments.push(Assignment { line, name, items });
    }
    Ok(())
}

fn scalar(value: &DeValue<'_>) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.trim().to_owned()),
        DeValue::Integer(integer) => {
            let decimal = i128::from_str_radix(integer.as_str(), integer.radix());
            Some(decimal.map_or_else(|_| integer.to_string(), |value| value.to_string()))
        }
        DeValue::Float(float) => Some(float.as_str().to_owned()),
        DeValue::Boolean(boolean) => Some(boolean.to_string()),
        DeValue::Datetime(_) | DeValue::Array(_) | DeValue::Table(_) => None,
    }
}
