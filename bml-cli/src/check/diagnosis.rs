//! Puts together all the evidence about the job's ports.

use std::collections::BTreeSet;

use bml::blame::{Finding, Observation, Port};
use bml::survey::{Member, Survey};
use bml::{End, Job, Trouble, TroubleKind};

use super::orders;
use super::report::{PortReport, Report};

/// On rank 0: measures the ports, unless the job has failed, and fills in what is to blame.
pub fn examine(job: &Job, report: &mut Report) {
    let mut survey = Survey::new(members(report));
    if report.errors.is_empty() {
        report.errors = orders::conduct(job, &report.routes, &mut survey);
    }
    let (absent, hosts) = (absent_ports(report), BTreeSet::from_iter(&report.hosts));
    let mut evidence = Vec::new();
    for (host, module, trouble) in &absent {
        let others = hosts.iter().filter(|it| **it != host);
        let remotes = others.map(|host| Some(Port { host, module })).chain([None]);
        evidence.extend(remotes.map(|remote| Observation {
            local: Port { host, module },
            remote,
            finding: Finding::Trouble(trouble),
        }));
    }
    if !report.errors.is_empty() {
        evidence.extend(rails_as_they_stood(report));
    }
    report.degraded = survey.degraded(&evidence);
    // A host that dies can lose its rails one by one, and each then looks like a bad port.
    if !report.errors.is_empty() {
        (report.degraded)
            .retain(|it| !matches!(it.kind, TroubleKind::Silent | TroubleKind::Broken));
    }
    report.ports = survey.ports().iter().map(PortReport::new).collect();
}

fn members(report: &Report) -> Vec<Member> {
    let member = |host: &String| Member {
        host: host.clone(),
        modules: BTreeSet::new(),
    };
    let mut members = Vec::from_iter(report.hosts.iter().map(member));
    let leaves_host =
        |from: u32, to: u32| report.hosts.get(from as usize) != report.hosts.get(to as usize);
    for route in report
        .routes
        .iter()
        .filter(|it| leaves_host(it.from, it.to))
    {
        if let Some(member) = members.get_mut(route.from as usize) {
            (member.modules).extend(route.rails.iter().map(|it| it.label.clone()));
        }
    }
    members
}

/// The ports that have no rails to show their trouble: by host and module.
fn absent_ports(report: &Report) -> Vec<(String, String, Trouble)> {
    let host = |rank: u32| report.hosts[rank as usize].clone();
    let down = report.down_ports.iter().cloned();
    let mut ports = Vec::from_iter(down.map(|(rank, module, it)| (host(rank), module, it)));
    ports.sort_by(|a, b| (&a.0, &a.1).cmp(&(&b.0, &b.1)));
    ports.dedup();
    let explained = BTreeSet::from_iter(ports.iter().map(|(host, module, _)| {
        (
            host.clone(),
            module.split(':').next().unwrap_or_default().to_owned(),
        )
    }));
    // Shared memory has no port, and is often out of reach by design, as between containers.
    for fallback in report.fallbacks.iter().filter(|it| it.transport != "sm") {
        let (transport, cause) = (&fallback.transport, &fallback.cause);
        let module =
            (fallback.module.as_ref()).map_or(transport.clone(), |it| format!("{transport}:{it}"));
        let trouble = Trouble::new(
            TroubleKind::Down,
            End::Local,
            format_args!("it failed at start-up: {cause}"),
        );
        let mut hosts = BTreeSet::from_iter(fallback.ranks.iter().map(|rank| host(*rank)));
        hosts.retain(|it| {
            fallback.module.is_some() || !explained.contains(&(it.clone(), transport.clone()))
        });
        ports.extend(
            hosts
                .into_iter()
                .map(|it| (it, module.clone(), trouble.clone())),
        );
    }
    ports
}

/// What the ranks saw when their traffic ended. It is all there is if the survey could not be made.
fn rails_as_they_stood(report: &Report) -> impl Iterator<Item = Observation<'_>> {
    let rails = (report.routes.iter()).flat_map(|it| it.rails.iter().map(move |rail| (it, rail)));
    rails.filter_map(|(route, rail)| {
        let port = |rank: u32, module| {
            let host = report.hosts.get(rank as usize)?;
            Some(Port { host, module })
        };
        let works = matches!(rail.state.as_str(), "active" | "standby");
        let trouble = rail.trouble.as_ref().map(Finding::Trouble);
        Some(Observation {
            local: port(route.from, &rail.label)?,
            remote: Some(port(route.to, rail.remote.as_deref()?)?),
            finding: trouble.or(works.then_some(Finding::Answers))?,
        })
    })
}
