//! The `bml` command. `docs/command.md` is its manual.

fn main() -> std::process::ExitCode {
    bml_cli::main().into()
}
