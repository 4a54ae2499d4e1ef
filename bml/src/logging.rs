//! A `tracing` subscriber that prints the program's own events as bml prints its lines.
//!
//! bml needs none: where there is no subscriber, its lines go to standard error anyway.

use std::fmt;

use mca_params::Params;
use tracing::field::Field;
use tracing::{Event, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

/// Prints each event that `btl_base_verbose` asks for as one line, such as `bml: warning: ...`.
///
/// A line is a single write, so the lines of several ranks do not mix. If the process has a global
/// subscriber already, from an earlier call or of its own, that one stays.
pub fn init(params: &Params) {
    let subscriber = tracing_subscriber::fmt()
        .with_max_level(crate::verbosity::level(params))
        .with_writer(std::io::stderr)
        .log_internal_errors(false)
        .event_format(Line)
        .finish();
    tracing::subscriber::set_global_default(subscriber).ok();
}

struct Line;

impl<S, N> FormatEvent<S, N> for Line
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut text = String::new();
        if event.metadata().target().starts_with("bml_proto::") {
            // The text of bml's own lines says all that their fields do.
            event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
                if field.name() == "message" {
                    text = format!("{value:?}");
                }
            });
        } else {
            context.format_fields(Writer::new(&mut text), event)?;
        }
        let line = bml_host::log::format(*event.metadata().level(), &text);
        writeln!(writer, "{line}")
    }
}
