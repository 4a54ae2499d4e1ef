//! The report, in plain text. Only its own headings start at the margin, and whatever came from a
//! device, a program or the user is indented and escaped.

use bml::mca_params::escape;

use super::child::Outcome;
use super::counters::{self, Counters};
use super::host::Host;
use super::step::{Step, Verdict};
use crate::args::Effort;
use crate::output;

pub struct Report {
    hosts: [Host; 2],
    effort: Effort,
    counters_before: [Counters; 2],
    pub counters_after: Option<[Counters; 2]>,
    pub steps: Vec<Step>,
    /// The benchmarks' path, and the rows of their table.
    pub lane: String,
    pub speed: Vec<Vec<String>>,
    /// Where the run stopped, if this is the last that is written.
    pub unfinished: Option<String>,
}

impl Report {
    pub fn new(hosts: [Host; 2], effort: Effort, counters_before: [Counters; 2]) -> Self {
        Self {
            hosts,
            effort,
            counters_before,
            counters_after: None,
            steps: Vec::new(),
            lane: String::new(),
            speed: Vec::new(),
            unfinished: None,
        }
    }

    pub fn failures(&self) -> Vec<&str> {
        let has_failed = |step: &&Step| matches!(step.verdict, Verdict::Failed(_));
        let failed = self.steps.iter().filter(has_failed);
        failed.map(|step| step.name.as_str()).collect()
    }

    pub fn summary(&self) -> String {
        let count = |word| (self.steps.iter().filter(|it| it.verdict.word() == word)).count();
        let [passed, failed, skipped] = ["PASS", "FAIL", "SKIP"].map(count);
        let result = match (&self.unfinished, failed) {
            (Some(_), _) => "UNFINISHED",
            (None, 0) => "OK",
            (None, _) => "FAILED",
        };
        let mut text =
            format!("bml qualify: {result}; {passed} passed, {failed} failed, {skipped} skipped\n");
        text.extend(self.unfinished.iter().map(|place| quoted(place, 2)));
        let [first, second] = self.hosts.each_ref().map(|host| &host.name);
        let hosts = match first == second {
            true => format!("Both ranks are on a host named {first}."),
            false => format!("Rank 0 is on {first}, and rank 1 on {second}."),
        };
        text += &quoted(&escape(&hosts), 2);

        let row = |Step { name, verdict, .. }: &Step| {
            Vec::from([verdict.word(), name, verdict.detail()].map(str::to_owned))
        };
        text += "\nSteps\n";
        text += &table(&Vec::from_iter(self.steps.iter().map(row)));
        if !self.speed.is_empty() {
            let heading = ["", "perftest", "bml", "ratio", "with alloc_mem", "ratio"];
            let heading = heading.map(str::to_owned).to_vec();
            text += "\nSpeed\n";
            text += &table(&[&[heading], &self.speed[..]].concat());
            let note = format!(
                "From {}; medians of {} at scale {}.\n\
                 A ratio is bml's figure over perftest's: less is better for latency, and more for \
                 bandwidth.",
                self.lane,
                output::counted(self.effort.rounds as usize, "round"),
                self.effort.scale
            );
            text += &quoted(&note, 2);
        }
        text
    }

    pub fn render(&self) -> String {
        let mut text = self.summary();
        for (rank, host) in self.hosts.iter().enumerate() {
            let after = self.counters_after.as_ref().map(|both| &both[rank]);
            let counters = counters::rows(&self.counters_before[rank], after);
            for (title, rows) in [
                ("host", &host.facts),
                ("RDMA ports", &host.devices),
                ("parameters that are not defaults", &host.parameters),
                ("port counters", &counters),
            ] {
                text += &format!("\nRank {rank}: {title}\n{}", table(rows));
            }
            text += &format!(
                "\nRank {rank}: bml info --all\n{}",
                transcript(rank, &host.info)
            );
        }
        for (index, step) in self.steps.iter().enumerate() {
            let (word, took) = (step.verdict.word(), step.took.as_secs_f64());
            text += &format!("\nStep {}: {word} after {took:.1} s\n", index + 1);
            text += &quoted(&format!("{}: {}", step.name, step.verdict.detail()), 2);
            text.extend((0..2).map(|rank| transcript(rank, &step.outcomes[rank])));
        }
        text
    }
}

fn transcript(rank: usize, outcome: &Outcome) -> String {
    let parts = [
        ("ran", outcome.command.as_str()),
        ("failed", outcome.failure.as_deref().unwrap_or_default()),
        ("printed", &outcome.stdout),
        ("logged", &outcome.stderr),
    ];
    (parts.iter().filter(|(_, text)| !text.is_empty()))
        .map(|(verb, text)| format!("  Rank {rank} {verb}\n{}", quoted(text, 4)))
        .collect()
}

fn table(rows: &[Vec<String>]) -> String {
    let escaped = |row: &Vec<String>| row.iter().map(|cell| escape(cell)).collect();
    match rows {
        [] => "  None.\n".to_owned(),
        _ => output::table(&Vec::from_iter(rows.iter().map(escaped))),
    }
}

fn quoted(text: &str, indent: usize) -> String {
    let line = |line: &str| {
        let line = format!("{:indent$}{}", "", escape(&line.replace('\t', "  ")));
        format!("{}\n", line.trim_end())
    };
    text.lines().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn foreign_text_can_neither_drive_a_terminal_nor_pass_for_a_heading() {
        let text = "\x1b[2J\rx\nSteps";
        assert_eq!(quoted(text, 2), "  \\u{1b}[2J\\rx\n  Steps\n");
        assert_eq!(table(&[vec![text.into()]]), "  \\u{1b}[2J\\rx\\nSteps\n");
    }
}
