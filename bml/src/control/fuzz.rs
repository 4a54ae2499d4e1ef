//! Entry points for the fuzz targets.

use std::collections::HashMap;

use bml_proto::Totals;

use super::message::{self, LONGEST_REPLY, LONGEST_REQUEST, Reply, Request};
use super::metrics::Metrics;
use super::origin::Origin;
use super::report::ProcessReport;
use super::{name, owners, procfs};

/// The bytes of a request for the status, and of this reply to it.
pub fn seeds(report: ProcessReport) -> [Vec<u8>; 2] {
    let reply = Reply::Status(report);
    [message::encode(&Request::Status), message::encode(&reply)]
}

/// Gives the bytes to each parser. If they are a report, this is it, with its metrics.
pub fn parse(bytes: &[u8]) -> Option<(ProcessReport, String)> {
    name::parse(bytes);
    owners::parse(bytes, &mut HashMap::new());
    procfs::parse_stat(bytes);
    Origin::parse(bytes, bytes, 1);
    message::decode::<Request>(bytes, LONGEST_REQUEST).ok();
    let Ok(Some(Reply::Status(report))) = message::decode(bytes, LONGEST_REPLY) else {
        return None;
    };
    let mut totals = Totals::default();
    (report.endpoints.iter()).for_each(|it| totals.add_all(&it.totals));
    let metrics = Metrics {
        reports: &[&report],
        stopped: 0,
        silent: 0,
        totals: &totals,
    };
    let text = metrics.to_string();
    Some((report, text))
}
