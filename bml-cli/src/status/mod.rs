//! `bml status`: asks the processes on this host how they are.
//!
//! | File | Job |
//! |---|---|
//! | `survey` | The answers, sorted into jobs and ranks |
//! | `json`, `prometheus` | The survey for programs |
//! | `view`, `waiting`, `rails` | The survey for people, as sections |
//! | `layout`, `figures` | Fitting sections to a screen; numbers and lists in few characters |
//! | `watch`, `terminal` | Doing that again and again |

mod figures;
#[cfg(test)]
mod fixtures;
mod json;
mod layout;
mod prometheus;
mod rails;
mod survey;
mod terminal;
mod view;
mod waiting;
mod watch;

use std::io::{self, IsTerminal};

use anyhow::Result;
use bml::control::ProcessReport;

use self::layout::Screen;
use self::prometheus::Ledger;
use self::survey::Survey;
use crate::args::Status;
use crate::output;

pub fn show(args: &Status) -> Result<()> {
    let is_text = !args.json && !args.prometheus;
    let is_smart = std::env::var_os("TERM").is_none_or(|term| term != "dumb");
    let is_terminal = io::stdout().is_terminal() && is_smart;
    if args.watch && is_text && is_terminal {
        return watch::live(args);
    }
    let screen = Screen::endless(is_terminal);
    let mut ledger = Ledger::default();
    let mut once = || {
        let ask = || Survey::take(args.timeout);
        if let Some(file) = &args.textfile {
            return prometheus::write_textfile(file, ask).map(|()| String::new());
        }
        let survey = ask()?;
        Ok(match (args.json, args.prometheus) {
            (true, _) => json::text(&survey, is_terminal && !args.watch),
            (_, true) => ledger.metrics(&survey),
            _ => view::draw(&survey, args.all, screen).join("\n") + "\n",
        })
    };
    match args.watch {
        true => watch::stream(args, once),
        false => output::print(once()?),
    }
}

/// Every form of a report but its metrics, for the fuzz target.
pub fn render(report: ProcessReport) -> String {
    let survey = Survey::of_reports(vec![report]);
    let views = [
        (true, Screen::endless(false)),
        (false, Screen::fixed(40, 12, false)),
    ];
    let lines = views.map(|(all, screen)| view::draw(&survey, all, screen).join("\n"));
    lines.join("\n") + &json::text(&survey, false)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use bml::control::{WaitKind, Waiting, fuzz};
    use bml::{End, Trouble, TroubleKind};

    use super::*;

    #[test]
    fn no_altered_reply_panics_or_steers_a_terminal() {
        let mut report = fixtures::rank(0, 3, &[1, 2]);
        let wait = Waiting::new(WaitKind::Receive, Some(1), Duration::from_secs(5));
        report.endpoints[0].waits.push(wait);
        let ([_, reply], mut random) = (fuzz::seeds(report), fastrand::Rng::with_seed(17));
        let mut read = 0;
        for _ in 0..3000 {
            let mut bytes = reply.clone();
            for _ in 0..random.usize(1..4) {
                bytes[random.usize(..reply.len())] = random.u8(..) >> random.u8(..4);
            }
            if let Some((report, metrics)) = fuzz::parse(&bytes) {
                let text = metrics + &render(report);
                assert!(!text.contains(|c: char| c.is_control() && c != '\n'));
                read += 1;
            }
        }
        assert!(read > 300, "only {read} were read");
    }

    #[test]
    fn hostile_names_stay_text() {
        let name = || "a\x1b]0;x\x07\u{9b}2J\u{202e}\x7f\r\nb".to_owned();
        let mut report = fixtures::rank(0, 2, &[1]);
        (report.host, report.origin.program) = (name(), name());
        let endpoint = &mut report.endpoints[0];
        let mut wait = Waiting::new(WaitKind::Receive, Some(1), Duration::MAX);
        (wait.context, wait.collective) = (Some(name()), Some(name()));
        endpoint.waits.push(wait);
        endpoint.seat.as_mut().unwrap().job = name();
        let peer = &mut endpoint.peers[0].1;
        (peer.host, peer.rails[0].local) = (Some(name()), name());
        peer.rails[0].trouble = Some(Trouble::new(TroubleKind::Slow, End::Local, name()));
        let text = render(report);
        assert!(text.contains(r"a\u{1b}]0;x") && text.contains(r"\u009b2J\u202e\u007f"));
        assert!(
            text.chars()
                .all(|c| c == '\n' || c == ' ' || c.is_ascii_graphic())
        );
        assert!(!text.contains("\nb"));
    }
}
