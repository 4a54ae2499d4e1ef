//! Has rustdoc describe the workspace's libraries in JSON.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// Those that add public items.
const FEATURES: &str = "bml/logging,btl-core/conformance";

pub struct Docs {
    folder: PathBuf,
    libraries: Vec<String>,
}

fn run(cargo: &mut Command) -> Result<Vec<u8>> {
    let output = cargo.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "{cargo:?} failed");
    Ok(output.stdout)
}

fn is_published_library(package: &Value) -> bool {
    let mut targets = package["targets"].as_array().into_iter().flatten();
    package["publish"].is_null() && targets.any(|target| target["kind"][0] == "lib")
}

impl Docs {
    pub fn build(here: &Path, openib: Option<&str>) -> Result<Self> {
        let cargo = |args: &[&str]| {
            let mut cargo = Command::new(env!("CARGO"));
            cargo
                .args(args)
                .arg("--no-deps")
                .current_dir(here.join(".."));
            cargo
        };
        let features = format!("{FEATURES},{}", openib.unwrap_or_default());
        run(
            cargo(&["doc", "--workspace", "--lib", "--features", &features])
                .env("RUSTDOC", here.join("rustdoc"))
                .env("RUSTDOCFLAGS", "-Z unstable-options --output-format json"),
        )?;

        let metadata = run(&mut cargo(&["metadata", "--format-version=1"]))?;
        let metadata: Value = serde_json::from_slice(&metadata)?;
        let target = metadata["target_directory"].as_str();
        let libraries = (metadata["packages"].as_array().into_iter().flatten())
            .filter(|package| is_published_library(package))
            .filter_map(|package| package["name"].as_str())
            // Without a binding it is empty.
            .filter(|name| *name != "btl-openib" || openib.is_some());
        Ok(Self {
            folder: Path::new(target.context("cargo names no target folder")?).join("doc"),
            libraries: libraries.map(str::to_owned).collect(),
        })
    }

    /// The packages that Rust programs can depend on.
    pub fn libraries(&self) -> impl Iterator<Item = &str> {
        self.libraries.iter().map(String::as_str)
    }

    pub fn file(&self, library: &str) -> PathBuf {
        self.folder.join(library.replace('-', "_") + ".json")
    }
}
