//! Saying goodbye to one peer, or to all, and closing a context.

use std::time::Instant;

use bml_proto::{Blocked, ContextKey, QueueId, Worker};
use mca_params::Params;

use super::{report, send};
use crate::runtime::{Guard, Interest, Runtime, after, wait};
use crate::{Error, ErrorKind, Peer, Result};

pub(super) fn remove_peer(runtime: &Runtime, peer: Peer) -> Result<()> {
    let mut worker = runtime.enter()?;
    let epoch = worker.begin_goodbye(peer.index())?;
    let left = |worker: &mut Worker| worker.has_left(peer.index(), epoch).then_some(());
    let ticket = worker.waits_mut().begin(Blocked::Close(Some(peer.index())));
    wait(&mut worker, Interest::Anything, None, left);
    worker.waits_mut().end(ticket);
    worker.acknowledge_loss(peer.index())
}

/// Closes a context, and waits until its raw operations have let go of their buffers. Sends may depend
/// on a receive that never comes, so they get `bml_peer_timeout`. Gives that deadline.
pub(super) fn close_context(
    worker: &mut Guard<'_>,
    (context, queue): (ContextKey, QueueId),
) -> Result<Option<Instant>> {
    worker.release_loop(queue);
    let (unfinished, limit) = (
        worker.close_context(context),
        worker.settings().peer_timeout,
    );
    let (deadline, mut result) = (after(limit), Ok(()));
    for (operation, is_receive) in unfinished {
        let over = |worker: &mut Worker| worker.is_over(operation).then_some(());
        if wait(
            worker,
            Interest::News,
            deadline.filter(|_| !is_receive),
            over,
        )
        .is_none()
        {
            let text = format_args!(
                "a context was closed with a raw send that had not been received after {limit:?} \
                 (bml_peer_timeout); keep its buffer until the endpoint itself is closed"
            );
            result = Err(Error::new(ErrorKind::TimedOut, text));
        }
    }
    result.map(|()| deadline)
}

pub(super) fn close(runtime: &Runtime, params: &Params, only_news: bool) -> Result<()> {
    let mut worker = runtime.enter()?;
    let leaks = (!worker.is_closed()).then(|| report::leaks(&worker, params));
    if std::thread::panicking() {
        worker.note_failure();
    }
    // A second closer helps the first, and so returns only once it has finished.
    let mut open = Vec::new();
    let done = |worker: &mut Worker| worker.poll_close(&mut open).then_some(());
    let ticket = worker.waits_mut().begin(Blocked::Close(None));
    wait(&mut worker, Interest::Anything, None, done);
    worker.waits_mut().end(ticket);
    worker.finish_close();
    // Threads that wait for completions must see that none will come.
    worker.make_news();
    let result = worker.report_losses(only_news);
    let traffic = leaks
        .is_some()
        .then(|| report::traffic_if_wanted(params)(&mut worker));
    send::drop_abandoned(worker);
    for line in traffic.iter().flatten() {
        bml_host::log::print(line);
    }
    for leak in leaks.iter().flatten() {
        bml_host::log!(WARN, "{leak}");
    }
    result
}
