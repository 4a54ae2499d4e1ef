//! Holds the public Rust and C APIs to the listings in this folder.
//!
//! `bml-api check|write [OPENIB_FEATURE]`, which `make lint` and `make api` run.

mod c;
mod rust;
mod rustdoc;

use std::collections::HashSet;
use std::path::Path;
use std::{env, fs};

use anyhow::{Result, bail, ensure};

/// What is wrong with a listing, a line each.
fn differences(listed: &str, actual: &str) -> String {
    let only_in = |text: &str, other: &str, verdict: &str| -> String {
        let other: HashSet<_> = other.lines().collect();
        let lines = text.lines().filter(|line| !other.contains(line));
        lines.flat_map(|line| [verdict, line, "\n"]).collect()
    };
    only_in(listed, actual, "removed or changed, which breaks users: ")
        + &only_in(actual, listed, "not listed yet: ")
}

fn main() -> Result<()> {
    let mut args = env::args().skip(1);
    let write = match args.next().as_deref() {
        Some("check") => false,
        Some("write") => true,
        _ => bail!("usage: bml-api check|write [OPENIB_FEATURE]"),
    };
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    let docs = rustdoc::Docs::build(folder, args.next().as_deref())?;

    let header = fs::read_to_string(folder.join("../bml-ffi/include/bml.h"))?;
    let mut listings = vec![("c", Vec::from_iter(c::list(&header)))];
    for name in docs.libraries().filter(|name| *name != rust::INTERNAL) {
        listings.push((name, rust::list(&docs, name)?));
    }

    let mut wrong = String::new();
    for (name, lines) in listings {
        let path = folder.join(format!("{name}.txt"));
        let actual: String = lines.iter().flat_map(|line| [line, "\n"]).collect();
        if write {
            fs::write(path, actual)?;
        } else {
            wrong += &differences(&fs::read_to_string(path).unwrap_or_default(), &actual);
        }
    }
    ensure!(
        wrong.is_empty(),
        "\n{wrong}If that is meant, run `make api`."
    );
    Ok(())
}
