//! Saying goodbye to one peer, or to all, and closing a context.

use bml_proto::{ContextKey, Worker};
use mca_params::Params;

use super::{report, send};
use crate::runtime::{Interest, Runtime, wait};
use crate::{Peer, Result};

pub(super) fn remove_peer(runtime: &Runtime, peer: Peer) -> Result<()> {
    let mut worker = runtime.enter()?;
    let epoch = worker.begin_goodbye(peer.index())?;
    let left = |worker: &mut Worker| worker.has_left(peer.index(), epoch).then_some(());
    wait(&mut worker, Interest::Anything, None, left);
    worker.acknowledge_loss(peer.index())
}

/// No buffer of the context's raw operations is touched afterwards.
pub(super) fn close_context(runtime: &Runtime, context: ContextKey) {
    if let Some(mut worker) = runtime.enter_if_usable() {
        worker.close_context(context);
        let over = |worker: &mut Worker| (!worker.outlives_context()).then_some(());
        wait(&mut worker, Interest::News, None, over);
    }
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
    wait(&mut worker, Interest::Anything, None, done);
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
