//! bml's log: `tracing` events if the program has a subscriber, and standard error if not.
//!
//! A subscriber is the application's code, and may block, panic or call bml. So what is logged under
//! an endpoint's lock waits on its thread, and the endpoint calls [`flush`] once it has unlocked.

use std::cell::RefCell;
use std::fmt::Arguments;
use std::net::IpAddr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use tracing::Level;
use tracing::level_filters::LevelFilter;
use tracing::subscriber::NoSubscriber;

/// Lines beyond this many, in one holding of a lock, are dropped.
const MOST_WAITING: usize = 4096;

static LEVEL: OnceLock<LevelFilter> = OnceLock::new();
static BYPASS: AtomicBool = AtomicBool::new(false);
/// The lines that wait on all threads, so that unlocking need not touch thread-local data.
static WAITING: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static LINES: RefCell<Vec<Line>> = const { RefCell::new(Vec::new()) };
}

/// Logs a line now: `log!(WARN, "...", ...)`, with a level of `tracing`'s.
#[macro_export]
macro_rules! log {
    ($($line:tt)*) => {{
        $crate::log_later!($($line)*);
        $crate::log::flush();
    }};
}

/// As [`log!`](crate::log!), but the line waits for the next [`flush`] on this thread. Modules log
/// with this, since they are called under their endpoint's lock.
#[macro_export]
macro_rules! log_later {
    ($level:ident, $($text:tt)*) => {
        $crate::log::hold($crate::tracing::Level::$level, None, format_args!($($text)*), |text, _| {
            $crate::tracing::event!($crate::tracing::Level::$level, "{text}")
        })
    };
}

/// As [`log_later!`](crate::log_later!), with [`Fields`] after the level.
#[macro_export]
macro_rules! log_fields {
    ($level:ident, $fields:expr, $($text:tt)*) => {
        $crate::log::hold($crate::tracing::Level::$level, Some($fields), format_args!($($text)*), |text, it| {
            $crate::tracing::event!(
                $crate::tracing::Level::$level,
                kind = it.kind,
                peer = it.peer,
                rank = it.rank,
                host = it.host.as_deref(),
                rail = it.rail.as_deref(),
                address = it.address.map(|address| address.to_string()),
                cause = it.cause.as_deref(),
                "{text}"
            )
        })
    };
}

/// What a line is about, for a subscriber that filters or counts. Its text says the same.
#[derive(Debug, Default)]
pub struct Fields {
    /// What happened, in snake case.
    pub kind: &'static str,
    /// The peer's index.
    pub peer: Option<u32>,
    /// The peer's rank.
    pub rank: Option<u32>,
    /// The peer's host.
    pub host: Option<String>,
    /// The local module.
    pub rail: Option<String>,
    /// The peer's address on that rail.
    pub address: Option<IpAddr>,
    /// Why it happened.
    pub cause: Option<String>,
}

struct Line {
    level: Level,
    text: String,
    fields: Fields,
    /// Makes the event at the macro's call site, which gives it its target.
    event: fn(&str, &Fields),
}

impl Line {
    fn emit(&self) {
        // A subscriber's panic must not unwind through a call that has lent a buffer to a transport.
        let taken = !BYPASS.load(Ordering::Relaxed)
            && std::panic::catch_unwind(|| {
                let is_heard = !tracing::dispatcher::get_default(|it| it.is::<NoSubscriber>());
                // An event from a thread with no subscriber can switch its call site off for all.
                is_heard
                    .then(|| (self.event)(&self.text, &self.fields))
                    .is_some()
            })
            .unwrap_or(false);
        if !taken && self.level <= level() {
            print(&format!("{}\n", format(self.level, &self.text)));
        }
    }
}

fn level() -> LevelFilter {
    LEVEL.get().copied().unwrap_or(LevelFilter::WARN)
}

/// Sets how much goes to standard error. The first call in a process decides.
#[doc(hidden)]
pub fn set_level(level: LevelFilter) {
    LEVEL.get_or_init(|| level);
}

/// At exit a subscriber's own state may be gone already.
pub(crate) fn bypass_subscriber() {
    BYPASS.store(true, Ordering::Relaxed);
}

/// A line as standard error shows it, such as `bml: warning: ...`.
#[doc(hidden)]
pub fn format(level: Level, text: &str) -> String {
    let level = match level {
        Level::ERROR => "error",
        Level::WARN => "warning",
        Level::INFO => "info",
        _ => "debug",
    };
    format!("bml: {level}: {}", mca_params::escape(text))
}

/// Writes to standard error in one piece, so that the lines of several ranks do not mix. A stream
/// that is closed, or that nobody reads, does the program no harm.
pub fn print(text: &str) {
    let _errno = crate::SavedErrno::now();
    crate::signals::without_sigpipe(|| {
        rustix::io::retry_on_intr(|| rustix::io::write(std::io::stderr(), text.as_bytes()))
    });
}

#[doc(hidden)]
pub fn hold(level: Level, fields: Option<Fields>, text: Arguments<'_>, event: fn(&str, &Fields)) {
    if level > self::level().max(LevelFilter::current()) {
        return;
    }
    let (text, fields) = (text.to_string(), fields.unwrap_or_default());
    let mut line = Some(Line {
        level,
        text,
        fields,
        event,
    });
    if !BYPASS.load(Ordering::Relaxed) {
        // It fails only in a thread that is ending, and the line is then printed below.
        let _ = LINES.try_with(|lines| {
            let mut lines = lines.borrow_mut();
            if let Some(line) = line.take().filter(|_| lines.len() < MOST_WAITING) {
                lines.push(line);
                WAITING.fetch_add(1, Ordering::Relaxed);
            }
        });
    }
    if let Some(line) = line.filter(|line| line.level <= self::level()) {
        print(&format!("{}\n", format(line.level, &line.text)));
    }
}

/// How many lines wait on all threads together. If none, there is no need to [`flush`].
#[doc(hidden)]
#[inline(always)]
pub fn waiting_anywhere() -> usize {
    WAITING.load(Ordering::Relaxed)
}

/// Whether [`flush`] has anything to do on this thread.
#[inline(always)]
pub fn is_waiting() -> bool {
    WAITING.load(Ordering::Relaxed) != 0 && has_lines()
}

#[cold]
fn has_lines() -> bool {
    LINES.try_with(|lines| !lines.borrow().is_empty()) == Ok(true)
}

/// Logs the lines that wait on this thread.
#[inline(always)]
pub fn flush() {
    if WAITING.load(Ordering::Relaxed) != 0 {
        emit_waiting();
    }
}

#[cold]
fn emit_waiting() {
    let lines = LINES.try_with(RefCell::take).unwrap_or_default();
    WAITING.fetch_sub(lines.len(), Ordering::Relaxed);
    lines.iter().for_each(Line::emit);
}
