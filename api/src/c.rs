//! The entries of the C API.

use std::collections::BTreeSet;

/// A line for each macro, type and function, and for each field with its place in its struct.
pub fn list(header: &str) -> BTreeSet<String> {
    let mut entries = BTreeSet::new();
    let mut code = String::new();
    for line in header
        .lines()
        .map(|line| line.split("//").next().unwrap().trim())
    {
        if line.starts_with("#define") {
            entries.insert(line.to_owned());
        } else if !line.starts_with('#') && !matches!(line, "extern \"C\" {" | "}") {
            code.extend([line, " "]);
        }
    }
    let mut fields: Option<Vec<&str>> = None;
    for statement in code
        .split(';')
        .map(str::trim)
        .filter(|text| !text.is_empty())
    {
        if let Some(first) = statement.strip_prefix("typedef struct { ") {
            fields = Some(vec![first.trim()]);
        } else if let Some(name) = statement.strip_prefix("} ") {
            let fields = fields.take().unwrap().into_iter().enumerate();
            entries.extend(
                fields.map(|(place, field)| format!("struct {name} field {place:02}: {field}")),
            );
        } else if let Some(fields) = &mut fields {
            fields.push(statement);
        } else {
            entries.insert(statement.to_owned());
        }
    }
    entries
}
