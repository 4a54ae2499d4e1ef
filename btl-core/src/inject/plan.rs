//! The `bml_inject` parameter and its grammar.

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use mca_params::{Params, Value};

use super::amount::{Rate, Share};
use super::entry::{Argument, COMMON, CORRUPT, Entry, LOSSY, SLOW, Window};
use super::injections::Injections;

mca_params::declare! {
    /// Failures to rehearse: a `;`-separated list of COMPONENT[/MODULE]:POINT[=AMOUNT][@RANKS][+START[..END]],
    /// such as `openib:create_cq@2` or `tcp/eth0:stall@1,3+500ms..2s`. Every transport has the
    /// points init, add_procs, reset, stall, slow (`=10mbit`), lossy (`=1%`) and corrupt (`=1%`).
    static INJECT: Plan = "bml_inject", default "";
}

const FORM: &str = "expected COMPONENT[/MODULE]:POINT[=AMOUNT][@RANKS][+START[..END]], such as \
                    `tcp/eth0:stall@1,3+500ms..2s`";

/// Reads the parameter and starts the clock. Without a rank, entries that name ranks do not apply.
pub fn read(params: &Params, rank: Option<u32>) -> Injections {
    let plan: Plan = params.get(&INJECT);
    if plan.entries.is_empty() {
        return Injections::default();
    }
    let text = plan.to_string();
    let ours = plan.entries.into_iter().filter(|(_, ranks)| {
        ranks.as_ref().is_none_or(|ranks| {
            rank.is_some_and(|rank| ranks.iter().any(|range| range.contains(&rank)))
        })
    });
    Injections::new(text, ours.map(|(entry, _)| entry).collect())
}

type Ranks = Vec<RangeInclusive<u32>>;

/// The parameter's value.
#[derive(Debug, Clone)]
struct Plan {
    text: String,
    /// Each with the ranks that it is limited to.
    entries: Vec<(Entry, Option<Ranks>)>,
}

impl Value for Plan {
    const SEPARATOR: &'static str = ";";

    fn parse(text: &str) -> Result<Self, String> {
        let entries = text.split(';').map(str::trim).filter(|e| !e.is_empty());
        Ok(Self {
            text: text.to_owned(),
            entries: entries.map(parse_entry).collect::<Result<_, _>>()?,
        })
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.escape_debug().fmt(f)
    }
}

fn parse_entry(text: &str) -> Result<(Entry, Option<Ranks>), String> {
    // A module's name may hold a colon, and nothing after the point does.
    let (target, rest) = text.rsplit_once(':').ok_or(FORM)?;
    let (component, module) = split(target, "/");
    let (rest, window) = split(rest, "+");
    let (point, ranks) = split(rest, "@");
    let (point, amount) = split(point, "=");
    if component.is_empty() || point.is_empty() || module == Some("") {
        return Err(FORM.to_owned());
    }
    let all = crate::components();
    let names: Vec<_> = all.iter().map(|component| component.name()).collect();
    let component = if component == "vader" {
        "sm"
    } else {
        component
    };
    let component = all[find("transport", component, &names)?];
    let points = [&COMMON, component.injection_points()].concat();
    let what = format!("point of {}", component.name());
    let point = points[find(&what, point, &points)?];
    let ranks = ranks.map(parse_ranks).transpose()?;
    let window = window.map_or(Ok(Window::default()), parse_window)?;
    let argument = parse_argument(point, amount)?;
    let entry = Entry::new(component.name(), module, point, argument, window);
    Ok((entry, ranks))
}

fn parse_argument(point: &str, text: Option<&str>) -> Result<Argument, String> {
    match (point, text) {
        (SLOW, _) => (text.map_or(Ok(Rate::DEFAULT), Rate::parse)).map(Argument::Rate),
        (LOSSY | CORRUPT, _) => {
            (text.map_or(Ok(Share::DEFAULT), Share::parse)).map(Argument::Share)
        }
        (_, None) => Ok(Argument::None),
        (_, Some(_)) => Err(format!("`{point}` takes no amount")),
    }
}

fn parse_window(text: &str) -> Result<Window, String> {
    let (start, end) = split(text, "..");
    let time = |name, text| Duration::parse(text).map_err(|why| format!("{name}: {why}"));
    let start = time("START", start)?;
    let end = end.map(|end| time("END", end)).transpose()?;
    if end.is_some_and(|end| end <= start) {
        return Err("END must come after START: both count from the same moment".to_owned());
    }
    Ok(Window::new(start, end))
}

fn split<'a>(text: &'a str, separator: &str) -> (&'a str, Option<&'a str>) {
    match text.split_once(separator) {
        Some((head, tail)) => (head.trim(), Some(tail.trim())),
        None => (text.trim(), None),
    }
}

fn parse_ranks(text: &str) -> Result<Ranks, String> {
    let range = |item| {
        let (first, last) = split(item, "-");
        let range = first.parse().ok()?..=last.unwrap_or(first).parse().ok()?;
        (!range.is_empty()).then_some(range)
    };
    (text.split(',').map(range).collect::<Option<_>>())
        .ok_or_else(|| "expected RANKS such as `2`, `1,3` or `4-7`".to_owned())
}

fn find(what: &str, name: &str, known: &[&str]) -> Result<usize, String> {
    known.iter().position(|k| *k == name).ok_or_else(|| {
        let nearest = (known.iter())
            .map(|known| (strsim::damerau_levenshtein(known, name), known))
            .min()
            .filter(|(distance, _)| *distance <= 2);
        let hint = nearest.map_or(String::new(), |(_, k)| format!("; did you mean `{k}`?"));
        let (name, known) = (name.escape_debug(), known.join(", "));
        format!("`{name}` is not a {what} (there are: {known}){hint}")
    })
}
