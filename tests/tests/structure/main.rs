//! Checks how the files of each crate depend on each other. `BML_CRATE=name` checks one crate.

mod names;
mod rules;
mod samples;
mod source;

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use serde_json::Value;

use crate::source::Crate;

const WORKSPACES: [&str; 3] = [".", "examples/btl-unix", "fuzz"];

fn packages(workspace: &Path) -> Vec<Value> {
    let output = Command::new(env!("CARGO"))
        .args(["metadata", "--no-deps", "--format-version=1"])
        .current_dir(workspace)
        .output()
        .unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{errors}");
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    metadata["packages"].as_array().unwrap().clone()
}

#[test]
fn every_crate_keeps_the_rules() {
    let manifest_dir = env::var("CARGO_MANIFEST_DIR").unwrap();
    let top = Path::new(&manifest_dir).parent().unwrap();
    let read = |file: &Path| fs::read_to_string(top.join(file)).ok();
    let only = env::var("BML_CRATE").ok();
    let mut checked = 0;
    let mut faults = Vec::new();
    for package in WORKSPACES.iter().flat_map(|dir| packages(&top.join(dir))) {
        let name = package["name"].as_str().unwrap();
        if only.as_ref().is_some_and(|only| only != name) {
            continue;
        }
        for target in package["targets"].as_array().unwrap() {
            let root = Path::new(target["src_path"].as_str().unwrap());
            let krate = Crate::load(root.strip_prefix(top).unwrap(), &read);
            faults.extend(rules::circles(&krate));
            faults.extend(rules::stray_impls(&krate));
            if name == "bml-proto" && target["kind"][0] == "lib" {
                faults.extend(rules::io_in_protocols(&krate));
            }
            checked += 1;
        }
    }
    assert!(checked > 0, "BML_CRATE names no crate");
    assert!(faults.is_empty(), "\n{}\n", faults.join("\n"));
}
