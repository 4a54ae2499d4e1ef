//! Asking again and again: as a live view on a terminal, and otherwise as a stream.

use std::io::{self, Write};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::layout::Screen;
use super::survey::Survey;
use super::terminal::{Input, Terminal};
use super::view;
use crate::args::Status;

/// How often the view looks whether a survey has come.
const LOOK: Duration = Duration::from_millis(50);

/// A large job takes long to ask, and should have as long to itself.
fn pause(interval: Duration, began: Instant) -> Duration {
    let took = began.elapsed();
    interval.saturating_sub(took).max(took.min(interval))
}

pub fn live(args: &Status) -> Result<()> {
    let mut terminal = Terminal::take().context("cannot take the terminal")?;
    let (timeout, interval) = (args.timeout, args.interval);
    // On a thread of its own, so that keys and signals do not wait for a silent process.
    let (sender, surveys) = mpsc::sync_channel(0);
    let ask = move || {
        while let began = Instant::now()
            && sender.send(Survey::take(timeout)).is_ok()
        {
            std::thread::sleep(pause(interval, began));
        }
    };
    std::thread::Builder::new()
        .spawn(ask)
        .context("cannot start a thread")?;
    let mut latest = None;
    loop {
        let mut is_stale = match terminal.wait(LOOK) {
            Input::Quit => return Ok(()),
            Input::Redraw => true,
            Input::Nothing => false,
        };
        if let Ok(survey) = surveys.try_recv() {
            (latest, is_stale) = (Some(survey?), true);
        }
        if let Some(survey) = latest.as_ref().filter(|_| is_stale) {
            let (columns, rows) = terminal.size();
            let lines = view::draw(survey, args.all, Screen::fixed(columns, rows, true));
            terminal
                .draw(&lines)
                .context("cannot write to the terminal")?;
        }
    }
}

/// Prints one report after another, until nobody reads them.
pub fn stream(args: &Status, mut once: impl FnMut() -> Result<String>) -> Result<()> {
    let mut stdout = io::stdout().lock();
    loop {
        let began = Instant::now();
        let text = once()?;
        if args.textfile.is_some() {
            std::thread::sleep(pause(args.interval, began));
            continue;
        }
        let text = text + if args.json { "" } else { "\n" };
        match stdout
            .write_all(text.as_bytes())
            .and_then(|()| stdout.flush())
        {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
            written => written.context("cannot write to standard output")?,
        }
        let time = Timespec::try_from(pause(args.interval, began)).unwrap_or_default();
        if poll(&mut [PollFd::new(&stdout, PollFlags::empty())], Some(&time)) == Ok(1) {
            return Ok(());
        }
    }
}
