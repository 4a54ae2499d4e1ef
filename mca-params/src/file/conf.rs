//! Open MPI's grammar, and the lines that people paste from job scripts.

use super::comments::opens_quote;
use super::parsed::{Assignment, Mistake};
use crate::names;
use crate::value::unquote;

const FORMS: &str = "expected name = value, -mca name value, -x NAME=value or export NAME=value";

/// A name and its value, still in its quotes.
type Pair = (String, String);

/// Reads `lines`, from which the comments are gone.
pub(super) fn parse(lines: &[String]) -> Result<Vec<Assignment>, Mistake> {
    let mut assignments = Vec::new();
    for (text, line) in lines.iter().zip(1..) {
        for (name, value) in pairs(text).map_err(|cause| Mistake::new(line, cause))? {
            check(&name, &value).map_err(|cause| Mistake::new(line, cause))?;
            assignments.push(Assignment {
                line,
                name,
                items: vec![unquote(&value).to_owned()],
            });
        }
    }
    Ok(assignments)
}

fn pairs(line: &str) -> Result<Vec<Pair>, String> {
    match words(line).as_slice() {
        [] => Ok(Vec::new()),
        [first, rest @ ..] if first.eq_ignore_ascii_case("export") => {
            exports(rest, &line[first.len()..])
        }
        all if line.starts_with('-') => options(all),
        _ if line.starts_with('[') => Err(
            "a [table] needs the whole file to be valid TOML; quote its text values \
             and end the file's name in .toml"
                .into(),
        ),
        _ => Ok(vec![split(line).ok_or(FORMS)?]),
    }
}

fn split(assignment: &str) -> Option<Pair> {
    let (name, value) = assignment.split_once('=')?;
    Some((unquote(name).to_owned(), value.trim().to_owned()))
}

/// What follows `export`: the shell's `A=1 B=2; export C`, or one assignment spaced freely.
fn exports(words: &[&str], text: &str) -> Result<Vec<Pair>, String> {
    let mut operands: Vec<_> = words
        .iter()
        .map(|word| word.trim_end_matches(';'))
        .collect();
    operands.retain(|word| !matches!(*word, "" | "export" | "&&"));
    let assignments: Option<Vec<_>> = operands.iter().map(|word| split(unquote(word))).collect();
    match assignments {
        Some(assignments) => Ok(assignments),
        None if operands.len() == 1 && names::is_well_formed(operands[0]) => Ok(Vec::new()),
        None => Ok(vec![split(text).ok_or(FORMS)?]),
    }
}

#[derive(PartialEq)]
enum Flag {
    Mca,
    Variable,
}

fn flag(word: &str) -> Option<Flag> {
    match word
        .strip_prefix('-')?
        .trim_start_matches('-')
        .to_ascii_lowercase()
        .as_str()
    {
        "mca" | "gmca" | "omca" => Some(Flag::Mca),
        "x" => Some(Flag::Variable),
        _ => None,
    }
}

/// Any number of `-mca name value` and `-x NAME[=value]`.
fn options(words: &[&str]) -> Result<Vec<Pair>, String> {
    let words = words.strip_suffix(&["\\"]).unwrap_or(words);
    let mut pairs = Vec::new();
    for option in words.chunk_by(|_, next| flag(next).is_none()) {
        match (flag(option[0]), &option[1..]) {
            (Some(Flag::Mca), [name, value @ ..]) if !value.is_empty() => {
                pairs.push((unquote(name).to_owned(), rejoin(value)?));
            }
            (Some(Flag::Mca), _) => return Err("-mca needs a name and a value".into()),
            (Some(Flag::Variable), [_, ..]) => {
                // Other variables are the launcher's business.
                let variable = split(unquote(&rejoin(&option[1..])?));
                pairs.extend(variable.filter(|(name, _)| names::has_variable_prefix(name)));
            }
            _ => return Err(FORMS.into()),
        }
    }
    Ok(pairs)
}

/// Joins the words of one value, which spaces may part only beside a separator.
fn rejoin(words: &[&str]) -> Result<String, String> {
    const SEPARATORS: [char; 5] = [',', ':', ';', '=', '^'];
    if words
        .windows(2)
        .all(|pair| pair[0].ends_with(SEPARATORS) || pair[1].starts_with(SEPARATORS))
    {
        Ok(words.concat())
    } else {
        Err("more words follow the value; put it in quotes, or begin each setting with -mca".into())
    }
}

/// Splits at the spaces that are outside quotes.
fn words(line: &str) -> Vec<&str> {
    let (mut quote, mut previous) = (None, None);
    let is_gap = |c: char| {
        match quote {
            Some(open) if open == c => quote = None,
            None if matches!(c, '"' | '\'') && opens_quote(previous) => quote = Some(c),
            _ => {}
        }
        previous = Some(c);
        quote.is_none() && c.is_whitespace()
    };
    line.split(is_gap).filter(|word| !word.is_empty()).collect()
}

/// Refuses what would otherwise be taken for something that the writer did not mean.
fn check(name: &str, value: &str) -> Result<(), String> {
    if !names::is_well_formed(name) || name.ends_with(':') {
        let limit = names::MAX_NAME_BYTES;
        return Err(format!(
            "{FORMS}, with a name of at most {limit} letters, digits and underscores"
        ));
    }
    let is_quoted = unquote(value).len() < value.len();
    if !is_quoted && hides_setting(value) {
        return Err(
            "a second setting follows the value; give each its own line, or quote the value".into(),
        );
    }
    if names::is_ours(&names::normalise(name))
        && !value.starts_with('\'')
        && value.contains(['$', '`'])
    {
        return Err(format!(
            "{name} uses a shell expansion, which a parameter file does not perform; write the value itself"
        ));
    }
    Ok(())
}

/// Whether `value` runs on into a setting of bml's, as in `pml = ob1; btl = tcp`.
fn hides_setting(value: &str) -> bool {
    let names_ours = |before: &str| {
        let last_word = before
            .trim_end()
            .rsplit(|c: char| c.is_whitespace() || ",;".contains(c))
            .next();
        last_word.is_some_and(|word| names::is_ours(&names::normalise(word)))
    };
    value.rsplit('=').skip(1).any(names_ours)
        || value
            .split_whitespace()
            .any(|word| flag(word) == Some(Flag::Mca))
}
