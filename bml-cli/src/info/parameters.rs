//! The parameters' values, and where each came from.

use bml::mca_params::{ParamInfo, Unused};

use crate::output;

/// Those that something has set.
pub fn changed(params: &[&ParamInfo]) -> String {
    let changed = Vec::from_iter(params.iter().copied().filter(|it| !it.is_default()));
    let rows = match changed.is_empty() {
        true => "  None.\n".to_owned(),
        false => table(&changed),
    };
    format!(
        "\nChanged parameters (--all lists all {}, and --param NAME explains one)\n{rows}",
        params.len()
    )
}

pub fn all(params: &[&ParamInfo]) -> String {
    "\nParameters (--param NAME explains one, and --long all)\n".to_owned() + &table(params)
}

pub fn explained(params: &[&ParamInfo]) -> String {
    String::from_iter(params.iter().map(|it| format!("\n{}", describe(it))))
}

pub fn unused(settings: &[Unused]) -> String {
    if settings.is_empty() {
        return String::new();
    }
    let row = |it: &Unused| {
        vec![
            it.name().to_owned(),
            shown(it.value()),
            it.source().to_string(),
        ]
    };
    "\nUnused: Open MPI parameters that have no effect in bml\n".to_owned()
        + &output::table(&Vec::from_iter(settings.iter().map(row)))
}

fn table(params: &[&ParamInfo]) -> String {
    let row = |it: &&ParamInfo| vec![it.name().to_owned(), shown(it.value()), origin(it)];
    output::table(&Vec::from_iter(params.iter().map(row)))
}

fn shown(value: impl ToString) -> String {
    Some(value.to_string())
        .filter(|text| !text.is_empty())
        .unwrap_or_else(|| "\"\"".to_owned())
}

fn origin(param: &ParamInfo) -> String {
    let mut text = param.source().to_string();
    if !param.is_default() {
        text += &format!(" (default {})", shown(param.default()));
    }
    text.extend(
        param
            .overridden_by()
            .map(|winner| format!(", overridden by {winner}")),
    );
    text
}

pub fn describe(param: &ParamInfo) -> String {
    let mut text = format!(
        "{} = {}\n  {}\n",
        param.name(),
        shown(param.value()),
        param.help()
    );
    let mut rows = vec![["source", &origin(param)].map(str::to_owned).to_vec()];
    let kind = [param.kind()].into_iter().chain(param.range());
    rows.push(vec!["type".into(), Vec::from_iter(kind).join(", ")]);
    if !param.aliases().is_empty() {
        rows.push(vec!["aliases".into(), param.aliases().join(", ")]);
    }
    text += &output::table(&rows);
    text
}
