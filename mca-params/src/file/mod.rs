//! Reading parameter files.

mod comments;
mod conf;
mod encoding;
mod parsed;
mod toml;

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use self::parsed::{Assignment, Mistake};
use crate::layer::{Layer, Setting};
use crate::{Error, ErrorKind, Source};

const MAX_FILE_BYTES: usize = 1 << 20;
const MAX_SETTINGS: usize = 10_000;

pub(crate) fn load(path: &Path) -> Result<Layer, Error> {
    parse(path, &read(path).map_err(|cause| unreadable(path, cause))?)
}

fn unreadable(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::new(
        ErrorKind::File,
        format!("cannot read the parameter file {}: {cause}", path.display()),
    )
}

/// Reads at most one byte past the limit.
fn read(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a device can have effects of its own, so look first.
    require_regular(&path.metadata()?)?;
    let file = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
        .open(path)?;
    require_regular(&file.metadata()?)?;
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES as u64 + 1)
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// A pipe or a device could block for ever, or give each process of a job different contents.
fn require_regular(metadata: &Metadata) -> io::Result<()> {
    let is_null = || {
        metadata.file_type().is_char_device()
            && Path::new("/dev/null")
                .metadata()
                .is_ok_and(|null| null.rdev() == metadata.rdev())
    };
    if metadata.is_file() || is_null() {
        Ok(())
    } else if metadata.is_dir() {
        Err(io::Error::other("it is a folder; name a file"))
    } else {
        Err(io::Error::other(
            "it is a pipe, socket or device; save the parameters in a regular file",
        ))
    }
}

pub(crate) fn parse(path: &Path, bytes: &[u8]) -> Result<Layer, Error> {
    if bytes.len() > MAX_FILE_BYTES {
        let cause = format!(
            "it is larger than the limit of {} MiB",
            MAX_FILE_BYTES >> 20
        );
        return Err(unreadable(path, cause));
    }
    let shared = Arc::<Path>::from(path);
    let source = |line| Source::File {
        path: shared.clone(),
        line,
    };
    let assignments = assignments(path, bytes).map_err(|Mistake { line, cause }| {
        Error::new(ErrorKind::Syntax, format!("{}: {cause}", source(line)))
    })?;
    let setting = |Assignment { line, name, items }| Setting::list(&name, items, source(line));
    Ok(assignments.into_iter().map(setting).collect())
}

fn assignments(path: &Path, bytes: &[u8]) -> Result<Vec<Assignment>, Mistake> {
    let text = encoding::decode(bytes)?;
    let assignments =
        by_grammar(path, &text).map_err(|mistake| blame_stray_bytes(mistake, &text))?;
    let is_garbled = |it: &&Assignment| {
        encoding::is_garbled(&it.name) || it.items.iter().any(|item| encoding::is_garbled(item))
    };
    if let Some(garbled) = assignments.iter().find(is_garbled) {
        return Err(encoding::wrong_encoding(garbled.line));
    }
    match assignments.get(MAX_SETTINGS) {
        Some(excess) => Err(Mistake::new(
            excess.line,
            format!("a file may have at most {MAX_SETTINGS} settings"),
        )),
        None => Ok(assignments),
    }
}

fn by_grammar(path: &Path, text: &str) -> Result<Vec<Assignment>, Mistake> {
    if path
        .extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
    {
        return toml::parse(text);
    }
    let lines = comments::strip(text)?;
    // Open MPI's grammar has no brackets, so a table or a list marks TOML under another name.
    if lines.iter().any(|line| opens_bracket(line)) {
        toml::parse(text).or_else(|_| conf::parse(&lines))
    } else {
        conf::parse(&lines)
    }
}

/// Names what an editor, a terminal or a web page left on the line, if that is the likely cause.
fn blame_stray_bytes(mistake: Mistake, text: &str) -> Mistake {
    let line = text.lines().nth(mistake.line - 1).unwrap_or_default();
    if line.split('#').next().is_some_and(encoding::is_garbled) {
        encoding::wrong_encoding(mistake.line)
    } else if line.contains('\x1b') {
        Mistake::new(
            mistake.line,
            "the line has a terminal's colour codes in it; remove them",
        )
    } else if line.trim_start().starts_with("```") {
        Mistake::new(mistake.line, "the line is a Markdown code fence; remove it")
    } else {
        mistake
    }
}

fn opens_bracket(line: &str) -> bool {
    line.splitn(2, '=')
        .any(|side| side.trim_start().starts_with('['))
}
