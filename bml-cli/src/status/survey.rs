//! The answers of a host's processes, sorted into jobs and ranks.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use anyhow::{Context, Result};
use bml::PeerStatus;
use bml::blame::Degraded;
use bml::control::{self, EndpointReport, Origin, ProcessReport, Reply, Request, Silence, Waiting};

pub struct Survey {
    pub host: String,
    pub processes: Vec<Process>,
    /// How many more belong to other users.
    pub hidden: usize,
}

pub struct Process {
    pub pid: Option<u32>,
    pub uid: Option<u32>,
    pub origin: Origin,
    pub report: Result<ProcessReport, Silence>,
}

pub struct Job<'a> {
    /// `None` for all of a user's processes that are in no job.
    pub id: Option<&'a str>,
    pub uid: Option<u32>,
    pub size: Option<u32>,
    pub ranks: Vec<Rank<'a>>,
}

/// A process as a member of one job. Its endpoints that are in no job count with its first.
pub struct Rank<'a> {
    pub process: &'a Process,
    pub rank: Option<u32>,
    pub endpoints: Vec<&'a EndpointReport>,
}

/// A wait, with its peer as people know it.
#[derive(Clone, Copy)]
pub struct Wait<'a> {
    pub waiting: &'a Waiting,
    pub rank: Option<u32>,
    pub host: Option<&'a str>,
}

impl Survey {
    pub fn take(timeout: Duration) -> Result<Self> {
        let sockets = control::sockets().context("cannot look for processes; is /proc mounted?")?;
        let mut survey = Self::of_reports(Vec::new());
        for answer in control::ask(&sockets, &Request::Status, timeout) {
            let report = answer.reply.and_then(|reply| match reply {
                Reply::Status(report) => Ok(report),
                _ => Err(Silence::Nonsense),
            });
            let origin = match &report {
                Ok(report) => report.origin.clone(),
                Err(Silence::Forbidden) => {
                    survey.hidden += 1;
                    continue;
                }
                Err(_) => answer.pid.map(Origin::of).unwrap_or_default(),
            };
            let (pid, uid) = (answer.pid, answer.uid);
            survey.processes.push(Process {
                pid,
                uid,
                origin,
                report,
            });
        }
        Ok(survey)
    }

    pub fn of_reports(reports: Vec<ProcessReport>) -> Self {
        let process = |(report, pid): (ProcessReport, u32)| Process {
            pid: Some(pid),
            uid: Some(0),
            origin: report.origin.clone(),
            report: Ok(report),
        };
        Self {
            host: (rustix::system::uname().nodename().to_string_lossy()).into_owned(),
            processes: reports.into_iter().zip(1000..).map(process).collect(),
            hidden: 0,
        }
    }

    pub fn reports(&self) -> Vec<&ProcessReport> {
        self.processes.iter().flat_map(|it| &it.report).collect()
    }

    pub fn degraded(&self) -> Vec<Degraded> {
        control::degraded(&self.reports())
    }

    /// No job has processes of two users, so that one cannot add a rank to another's.
    pub fn jobs(&self) -> Vec<Job<'_>> {
        // A rank that is starting or stopped knows only its launch, which others tie to a job.
        let mut launched = HashMap::new();
        for process in &self.processes {
            let seat = process.endpoints().find_map(|it| it.seat.as_ref());
            if let (Some(launch), Some(seat)) = (&process.origin.launch, seat) {
                launched.entry((process.uid, launch)).or_insert(&seat.job);
            }
        }
        let mut jobs = BTreeMap::new();
        for process in &self.processes {
            let (uid, origin) = (process.uid, &process.origin);
            let seated = process.endpoints().filter_map(|endpoint| {
                let seat = endpoint.seat.as_ref()?;
                Some((
                    Some(&seat.job),
                    Some(seat.rank),
                    Some(seat.size),
                    vec![endpoint],
                ))
            });
            let mut seats = Vec::from_iter(seated);
            if seats.is_empty() {
                let job = |launch| launched.get(&(uid, launch)).copied().unwrap_or(launch);
                seats.push((
                    origin.launch.as_ref().map(job),
                    origin.rank,
                    origin.size,
                    Vec::new(),
                ));
            }
            (seats[0].3).extend(process.endpoints().filter(|it| it.seat.is_none()));
            for (id, rank, size, endpoints) in seats {
                let (id, ranks) = (id.map(String::as_str), Vec::new());
                let key = (uid, id.ok_or(()));
                let job = jobs.entry(key).or_insert(Job {
                    id,
                    uid,
                    size,
                    ranks,
                });
                job.size = job.size.or(size);
                job.ranks.push(Rank {
                    process,
                    rank,
                    endpoints,
                });
            }
        }
        let mut jobs = Vec::from_iter(jobs.into_values());
        (jobs.iter_mut()).for_each(|job| job.ranks.sort_by_key(|it| (it.rank, it.process.pid)));
        jobs
    }
}

impl Process {
    pub fn endpoints(&self) -> impl Iterator<Item = &EndpointReport> {
        self.report.iter().flat_map(|it| &it.endpoints)
    }

    pub fn state(&self) -> &'static str {
        match &self.report {
            Ok(_) => "running",
            Err(Silence::Stopped) => "stopped",
            Err(_) => "silent",
        }
    }
}

impl<'a> Rank<'a> {
    /// Each with its endpoint and its index there.
    pub fn peers(&self) -> impl Iterator<Item = (&'a EndpointReport, u32, &'a PeerStatus)> {
        let endpoints = self.endpoints.iter().copied();
        endpoints.flat_map(|it| {
            it.peers
                .iter()
                .map(move |(peer, status)| (it, *peer, status))
        })
    }

    /// Oldest first.
    pub fn waits(&self) -> Vec<Wait<'a>> {
        let Ok(report) = &self.process.report else {
            return Vec::new();
        };
        let wait = |waiting, (rank, host)| Wait {
            waiting,
            rank,
            host,
        };
        let mut waits = Vec::from_iter(report.waits.iter().map(|it| wait(it, (None, None))));
        for endpoint in self.endpoints.iter().copied() {
            let known = |peer: u32| {
                if endpoint.own_peer == Some(peer) {
                    return Some((self.rank, Some(report.host.as_str())));
                }
                let place = endpoint
                    .peers
                    .binary_search_by_key(&peer, |(peer, _)| *peer);
                let (_, status) = &endpoint.peers[place.ok()?];
                Some((status.rank, status.host.as_deref()))
            };
            let named = |it: &'a Waiting| wait(it, it.peer.and_then(known).unwrap_or_default());
            waits.extend(endpoint.waits.iter().map(named));
        }
        waits.sort_by_key(|it| std::cmp::Reverse(it.waiting.age));
        waits
    }

    /// Why its report is missing, or lacks something.
    pub fn problem(&self) -> Option<String> {
        let report = match &self.process.report {
            Ok(report) => report,
            Err(silence) => return Some(silence.to_string()),
        };
        // One that is exiting keeps its locks, and says so as a wait.
        let is_partial = report.waits.is_empty() && self.endpoints.iter().any(|it| !it.is_complete);
        let text = "answered in part: a thread is held up inside bml, or it has too many peers";
        is_partial.then(|| text.to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::status::fixtures::rank;

    #[test]
    fn a_stopped_rank_joins_its_launchs_job_unless_it_is_another_users() {
        let mut survey =
            Survey::of_reports(Vec::from_iter((0..4).rev().map(|it| rank(it, 4, &[]))));
        survey.processes[0].report = Err(Silence::Stopped);
        survey.processes[1].uid = Some(7);
        let ranks = |job: &Job<'_>| Vec::from_iter(job.ranks.iter().flat_map(|it| it.rank));
        let jobs = Vec::from_iter(survey.jobs().iter().map(ranks));
        assert_eq!(jobs, [vec![0, 1, 3], vec![2]]);
    }
}
