//! The survey for people. Trouble comes first, and detail as far as there is room.

use std::collections::{BTreeMap, BTreeSet};

use bml::PeerState;
use bml::blame::Degraded;
use bml::control::{Counter, has_ended};

use super::figures::{self, safe};
use super::layout::{Screen, Section, Tone};
use super::survey::{Job, Rank, Survey};
use super::{rails, waiting};
use crate::output::{self, counted};

/// Where no screen is the limit, rails are summed beyond so many, and ranks are left out.
const MOST_RAILS: usize = 64;
const MOST_RANKS: usize = 32;

pub fn draw(survey: &Survey, all: bool, screen: Screen) -> Vec<String> {
    let (jobs, degraded) = (survey.jobs(), survey.degraded());
    let mut sections = vec![ports(&degraded), problems(&jobs), waits(&jobs, all)];
    let is_well = sections[..2].iter().all(|it| it.rows.is_empty());
    let headline = headline(survey, &jobs, degraded.len());

    let (count, lists) = (
        rails::count(&jobs),
        Vec::from_iter(jobs.iter().map(|it| ranks(it, &jobs))),
    );
    let ranks: usize = jobs.iter().map(|it| it.ranks.len()).sum();
    let used: usize = sections.iter().chain(&lists).map(Section::height).sum();
    let fits = match screen.is_endless() {
        true => count <= MOST_RAILS && ranks <= MOST_RANKS,
        false => used + count + 2 * jobs.len() < screen.rows,
    };
    if all || fits {
        for (job, list) in jobs.iter().zip(lists) {
            sections.extend([list, rails::each(job, "Rails")]);
        }
    } else {
        sections.extend(rails::summed(&jobs));
        sections.push(summary(&jobs));
        // A few ranks of many would only be the first few.
        let has_room = sections
            .iter()
            .chain(&lists)
            .map(Section::height)
            .sum::<usize>()
            < screen.rows;
        if has_room && (ranks <= MOST_RANKS || !screen.is_endless()) {
            sections.pop();
            sections.extend(lists);
        }
    }
    let tone = if is_well {
        Tone::Heading
    } else {
        Tone::Trouble
    };
    let mut lines = screen.arrange((tone, &headline), &sections);
    if screen.is_endless() && !all && !fits {
        lines.extend(["", "--all lists every rank and rail."].map(str::to_owned));
    }
    lines
}

fn headline(survey: &Survey, jobs: &[Job<'_>], degraded: usize) -> String {
    let processes = |count| format!("{count} process{}", if count == 1 { "" } else { "es" });
    let mut parts = vec![match survey.processes.len() {
        0 if survey.hidden > 0 => "no bml process of yours".to_owned(),
        0 => "no bml process is running in this network namespace".to_owned(),
        count => match jobs.iter().filter(|it| it.id.is_some()).count() {
            0 => processes(count),
            jobs => format!("{}, {}", counted(jobs, "job"), processes(count)),
        },
    }];
    let ranks = || jobs.iter().flat_map(|it| &it.ranks);
    let in_state = |state| ranks().filter(|it| it.process.state() == state).count();
    let counts = [
        (in_state("stopped"), "stopped"),
        (in_state("silent"), "not answering"),
        (
            ranks()
                .filter(|it| !waiting::notable(it).is_empty())
                .count(),
            "waiting",
        ),
    ];
    parts.extend(
        counts
            .iter()
            .filter(|it| it.0 > 0)
            .map(|(count, what)| format!("{count} {what}")),
    );
    let mut text = format!("{}: {}", safe(&survey.host), parts.join(", "));
    if degraded > 0 {
        text += &format!("; {} degraded", counted(degraded, "port"));
    } else if !survey.reports().is_empty() {
        text += "; no port degraded";
    }
    if survey.hidden > 0 {
        text += &format!(
            "; only root can ask the {} of other users",
            processes(survey.hidden)
        );
    }
    text
}

fn ports(degraded: &[Degraded]) -> Section {
    let mut section = Section::new(&["Degraded"], true);
    let mut degraded = Vec::from_iter(degraded);
    degraded.sort_by_key(|it| (!it.certain, std::cmp::Reverse(it.peers.len())));
    for port in degraded {
        let mut text = safe(&port.cause);
        if !port.peers.is_empty() {
            text += &format!(
                "; affects {}",
                figures::some_of(port.peers.iter().map(|it| safe(it)))
            );
        }
        if !port.certain {
            text += " (or the other end is at fault)";
        }
        let name = format!("{} {}", safe(&port.host), safe(&port.module));
        section.rows.push((Tone::Trouble, vec![name, text]));
    }
    section
}

/// Where there are several, a line must say which job it is about.
fn of_job(job: &Job<'_>, jobs: &[Job<'_>], who: String) -> String {
    match job.id.filter(|_| jobs.len() > 1) {
        Some(_) => format!("{who} of {}", job_name(job)),
        None => who,
    }
}

fn job_name(job: &Job<'_>) -> String {
    job.id.map_or("-".to_owned(), |id| {
        safe(&String::from_iter(id.chars().take(8)))
    })
}

fn with_pids(ranks: &[&Rank<'_>]) -> String {
    let pids = ranks
        .iter()
        .filter(|it| it.rank.is_some())
        .flat_map(|it| it.process.pid);
    match figures::some_of(pids.map(|pid| pid.to_string())) {
        pids if pids.is_empty() => pids,
        pids => format!(" (pid {pids})"),
    }
}

/// Processes that do not answer, and peers that have been given up.
fn problems(jobs: &[Job<'_>]) -> Section {
    let mut section = Section::new(&["Trouble"], true);
    for job in jobs {
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        let mut lost = BTreeMap::<_, BTreeSet<_>>::new();
        for rank in &job.ranks {
            (rank.problem().into_iter()).for_each(|it| alike.entry(it).or_default().push(rank));
            for (_, peer, status) in rank.peers().filter(|it| it.2.state == PeerState::Failed) {
                let peers = lost.entry(status.host.as_deref()).or_default();
                peers.insert(status.rank.ok_or(peer));
            }
        }
        let mut add = |who, what| {
            section
                .rows
                .push((Tone::Trouble, vec![of_job(job, jobs, who), what]))
        };
        for (problem, ranks) in alike {
            add(waiting::names(&ranks), problem + &with_pids(&ranks));
        }
        for (host, peers) in lost {
            let who = match peers.iter().copied().collect() {
                Ok(ranks) => figures::ranks(&ranks),
                Err(_) => counted(peers.len(), "peer"),
            };
            let place = host.map_or(String::new(), |host| format!(" on {}", safe(host)));
            add(who + &place, "failed, and was given up".to_owned());
        }
    }
    section
}

fn waits(jobs: &[Job<'_>], all: bool) -> Section {
    let mut section = Section::new(&["Waiting"], true);
    for job in jobs {
        let mut add = |who, age, what| {
            section
                .rows
                .push((Tone::Plain, vec![of_job(job, jobs, who), age, what]))
        };
        let laggards = waiting::laggards(job);
        if !laggards.is_empty() {
            let what = format!("waited for, and not waiting in bml{}", with_pids(&laggards));
            add(waiting::names(&laggards), "-".to_owned(), what);
        }
        for line in waiting::lines(job, all) {
            add(line.who, figures::age(line.age), line.what);
        }
    }
    section
}

fn traffic<'a>(ranks: impl IntoIterator<Item = &'a Rank<'a>> + Copy) -> [String; 2] {
    [Counter::BytesSent, Counter::BytesReceived].map(|wanted| {
        let endpoints = ranks.into_iter().flat_map(|it| &it.endpoints);
        let counters = endpoints
            .flat_map(|it| it.totals.iter())
            .filter(|it| it.0 == wanted);
        output::bytes(counters.map(|it| it.2).fold(0, u64::saturating_add))
    })
}

fn program(rank: &Rank<'_>) -> String {
    match &*rank.process.origin.program {
        "" => "?".to_owned(),
        name => safe(name),
    }
}

fn ranks(job: &Job<'_>, jobs: &[Job<'_>]) -> Section {
    let mut title = job
        .id
        .map_or("In no job".to_owned(), |_| format!("Job {}", job_name(job)));
    if let Some(size) = job.size {
        title += &format!(
            " ({} of {})",
            job.ranks.len(),
            counted(size as usize, "rank")
        );
    }
    let has_users = jobs
        .iter()
        .any(|it| it.uid != Some(rustix::process::geteuid().as_raw()));
    if let Some(uid) = job.uid.filter(|_| has_users) {
        title += &format!(", uid {uid}");
    }
    let mut section = Section::new(
        &[
            &title, "pid", "program", "state", "peers", "sent", "received",
        ],
        false,
    );
    for rank in &job.ranks {
        let process = rank.process;
        let is_waiting = !waiting::notable(rank).is_empty();
        let mut cells = vec![
            rank.rank
                .map_or("-".to_owned(), |rank| format!("rank {rank}")),
            process.pid.map_or("?".to_owned(), |pid| pid.to_string()),
            program(rank),
            if is_waiting {
                "waiting"
            } else {
                process.state()
            }
            .to_owned(),
        ];
        let tone = if process.report.is_ok() {
            cells.push(
                rank.peers()
                    .filter(|it| !has_ended(it.2))
                    .count()
                    .to_string(),
            );
            cells.extend(traffic([rank]));
            Tone::Plain
        } else {
            cells.push(String::new());
            Tone::Trouble
        };
        section.rows.push((tone, cells));
    }
    section
}

fn summary(jobs: &[Job<'_>]) -> Section {
    let mut section = Section::new(
        &["Job", "uid", "program", "sent", "received", "here"],
        false,
    );
    for job in jobs {
        let programs = BTreeSet::from_iter(job.ranks.iter().map(program));
        let mut cells = vec![
            job_name(job),
            job.uid.map_or("?".to_owned(), |uid| uid.to_string()),
            figures::some_of(programs),
        ];
        cells.extend(traffic(&job.ranks));
        let size = job.size.map_or(String::new(), |size| format!(" of {size}"));
        cells.push(waiting::names(&Vec::from_iter(&job.ranks)) + &size);
        section.rows.push((Tone::Plain, cells));
    }
    section
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use bml::control::{WaitKind, Waiting};
    use bml::{End, RailState, Trouble, TroubleKind};
    use unicode_width::UnicodeWidthStr;

    use super::*;
    use crate::status::fixtures::rank;

    /// One host of 50, whose second port is dead. All its ranks but one are in a barrier.
    fn large() -> Survey {
        let report = |own: u32| {
            let peers = Vec::from_iter((0..50).map(|host| 200 * host + (own + 1) % 200));
            let mut report = rank(own, 10_000, &peers);
            let endpoint = &mut report.endpoints[0];
            for (_, peer) in &mut endpoint.peers[1..] {
                let trouble =
                    Trouble::new(TroubleKind::Silent, End::Unknown, "no answer to probes");
                (peer.rails[1].state, peer.rails[1].trouble) = (RailState::Down, Some(trouble));
            }
            let wait = Waiting::new(WaitKind::Barrier, Some(peers[0]), Duration::from_secs(90));
            endpoint.waits.extend((own != 3).then_some(wait));
            report
        };
        Survey::of_reports((0..200).map(report).collect())
    }

    #[test]
    fn two_hundred_ranks_fit_a_small_terminal_with_the_trouble_first() {
        let lines = draw(&large(), false, Screen::fixed(80, 24, false));
        let text = lines.join("\n");
        println!("{text}");
        assert!(lines[3].starts_with("  node0 tcp:eth1  no answer to probes"));
        for part in [
            "rank 3  ",
            "ranks 0-2,4-199  90 s  in a barrier",
            "9800 down, 200 active",
            "ranks 0-199 of 10000",
        ] {
            assert!(text.contains(part), "{part}");
        }
    }

    #[test]
    fn no_screen_is_overrun() {
        let mut small = rank(0, 2, &[1]);
        small.origin.program = "計算".repeat(30);
        for survey in [large(), Survey::of_reports(vec![small])] {
            for (columns, rows) in [(1, 1), (20, 3), (41, 9), (80, 24), (200, 70)] {
                let lines = draw(&survey, false, Screen::fixed(columns, rows, false));
                assert!(!lines.is_empty() && lines.len() <= rows);
                assert!(lines.iter().all(|it| it.width() <= columns), "{lines:#?}");
            }
        }
    }
}
