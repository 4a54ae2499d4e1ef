//! The survey as JSON.

use bml::control::{EndpointReport, is_standing, peer_state, rail_state};
use bml::mca_params::escape;
use bml::{PeerStatus, RailStatus};
use serde_json::{Value, json};

use super::survey::{Job, Rank, Survey, Wait};

pub fn text(survey: &Survey, is_indented: bool) -> String {
    let value = json!({
        "host": survey.host,
        "degraded": survey.degraded(),
        "jobs": Vec::from_iter(survey.jobs().iter().map(job)),
        "hidden": survey.hidden,
    });
    let plain = if is_indented {
        format!("{value:#}")
    } else {
        value.to_string()
    };
    // JSON allows some characters in a string that would steer a terminal.
    let mut text = String::with_capacity(plain.len() + 1);
    for c in plain.chars() {
        let is_plain = c == '\n' || c == ' ' || c.is_ascii_graphic();
        if is_plain || escape(&c.to_string()).starts_with(c) {
            text.push(c);
        } else {
            text.extend(
                c.encode_utf16(&mut [0; 2])
                    .iter()
                    .map(|unit| format!("\\u{unit:04x}")),
            );
        }
    }
    text + "\n"
}

fn job(job: &Job<'_>) -> Value {
    json!({
        "id": job.id,
        "uid": job.uid,
        "size": job.size,
        "processes": Vec::from_iter(job.ranks.iter().map(process)),
    })
}

fn process(rank: &Rank<'_>) -> Value {
    let process = rank.process;
    json!({
        "pid": process.pid,
        "rank": rank.rank,
        "program": process.origin.program,
        "host": process.report.as_ref().ok().map(|it| &it.host),
        "state": process.state(),
        "problem": rank.problem(),
        "waits": Vec::from_iter(rank.waits().iter().filter(|it| !is_standing(it.waiting)).map(wait)),
        "peers": Vec::from_iter(rank.peers().map(peer)),
    })
}

fn wait(
    &Wait {
        waiting,
        rank,
        host,
    }: &Wait<'_>,
) -> Value {
    // Many readers of JSON would round a number of 64 bits.
    let (tag, ignored) = waiting
        .tag
        .map(|(tag, ignored)| (tag.to_string(), format!("{ignored:#x}")))
        .unzip();
    json!({
        "kind": waiting.kind.as_str(),
        "seconds": waiting.age.as_millis() as f64 / 1e3,
        "count": waiting.count,
        "peer": waiting.peer,
        "rank": rank,
        "host": host,
        "tag": tag,
        "ignored_tag_bits": ignored,
        "bytes": waiting.bytes,
        "context": waiting.context,
        "collective": waiting.collective,
    })
}

fn peer((endpoint, peer, status): (&EndpointReport, u32, &PeerStatus)) -> Value {
    json!({
        "endpoint": endpoint.id,
        "peer": peer,
        "rank": status.rank,
        "host": status.host,
        "state": peer_state(status.state),
        "messages_sent": status.messages_sent,
        "messages_received": status.messages_received,
        "failovers": status.failovers,
        "frames_replayed": status.frames_replayed,
        "duplicates_dropped": status.duplicates_dropped,
        "replay_bytes": status.replay_bytes,
        "unexpected_bytes": status.unexpected_bytes,
        "rails": Vec::from_iter(status.rails.iter().map(rail)),
    })
}

fn rail(rail: &RailStatus) -> Value {
    json!({
        "local": rail.local,
        "remote": rail.remote,
        "remote_address": rail.remote_address,
        "state": rail_state(rail.state),
        "round_trip_us": rail.round_trip.map(|it| u64::try_from(it.as_micros()).unwrap_or(u64::MAX)),
        "bytes_per_second": rail.bytes_per_second,
        "losses_per_million": rail.losses_per_million,
        "bytes_sent": rail.bytes_sent,
        "bytes_received": rail.bytes_received,
        "faults": rail.faults,
        "last_fault": rail.last_fault,
        "trouble": rail.trouble,
    })
}
