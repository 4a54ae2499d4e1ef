//! Writes `docs/parameters.md` from the registry.

use bml::Params;
use bml::mca_params::{ParamInfo, Reported};

const INTRODUCTION: &str = "\
# Parameters

Set a parameter with `--mca NAME VALUE`, with `BML_MCA_NAME=VALUE`, or in a file.
[Parameter files](parameter-files.md) has the precedence and the grammar, and `bml info --all` shows the
values in force. Sizes take `k`, `M` or `G`. Durations need a unit, as in `50ms`.

This page is generated: `bml info --markdown > docs/parameters.md`.
";

/// Titles, and the prefixes of the names under them. A name goes under the last that fits.
const SECTIONS: [(&str, &str); 6] = [
    ("General", ""),
    ("Channels and failover", "bml_"),
    ("Start-up", "bml_boot_"),
    ("RDMA (openib)", "btl_openib_"),
    ("Shared memory (sm)", "btl_sm_"),
    ("TCP (tcp)", "btl_tcp_"),
];

pub fn page(params: &Params) -> String {
    let section_of = |name: &str| {
        SECTIONS
            .iter()
            .rposition(|(_, prefix)| name.starts_with(prefix))
    };
    let mut page = INTRODUCTION.to_owned();
    for (index, (title, _)) in SECTIONS.iter().enumerate() {
        page +=
            &format!("\n## {title}\n\n| Name | Default | Type | Meaning |\n|---|---|---|---|\n");
        page.extend(
            params
                .iter()
                .filter(|param| section_of(param.name()) == Some(index))
                .map(row),
        );
    }
    page
}

fn row(param: &ParamInfo) -> String {
    let default = match (param.default(), param.kind()) {
        (Reported::Text(text), _) if text.is_empty() => "empty".to_owned(),
        (&Reported::Integer(bytes), "size") if bytes > 0 && bytes % (1 << 20) == 0 => {
            format!("`{}M`", bytes >> 20)
        }
        (&Reported::Integer(bytes), "size") if bytes > 0 && bytes % (1 << 10) == 0 => {
            format!("`{}k`", bytes >> 10)
        }
        (value, _) => format!("`{value}`"),
    };
    let kind = Vec::from_iter([param.kind()].into_iter().chain(param.range())).join(", ");
    let mut help = param
        .help()
        .replace('|', "\\|")
        .replace('<', "\\<")
        .replace('*', "\\*");
    help.extend(
        param
            .aliases()
            .iter()
            .map(|alias| format!(" Also spelt `{alias}`.")),
    );
    format!("| `{}` | {default} | {kind} | {help} |\n", param.name())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_page_in_docs_is_current() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/parameters.md");
        assert!(
            std::fs::read_to_string(path).unwrap() == page(&Params::default()),
            "docs/parameters.md is stale; run `cargo run -p bml-cli -- info --markdown > docs/parameters.md`"
        );
    }
}
