//! The job that this process has joined through its launcher.
//!
//! A launcher pairs the ranks' first calls, then their second, and so on. It cannot tell which library
//! made each, so a process has one such job at a time, and libraries share it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::panic::Location;
use std::sync::{Arc, Weak};

use bml_host::Process;
use bml_proto::route::agreement::{Agreement, Caller};
use parking_lot::Mutex;

use crate::endpoint::Owner;
use crate::{Endpoint, Error, ErrorKind, Result};

pub(super) type Parts = (Endpoint, Arc<Agreement>);

struct Launched {
    process: Process,
    owner: Weak<Owner>,
    agreement: Arc<Agreement>,
    /// Nobody has had its default context.
    is_unclaimed: bool,
    /// No one library may close it by dropping its handle, since another may join later.
    _kept: Option<Endpoint>,
}

static LAUNCHED: Mutex<Option<Launched>> = Mutex::new(None);

/// What a caller wants of the job.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wish {
    /// A group in it.
    Share,
    /// Its default context.
    Own,
    /// The same, with parameters that only a new job can take.
    Configure,
}

pub(super) fn find_or_start(wish: Wish, start: impl FnOnce() -> Result<Parts>) -> Result<Parts> {
    let mut launched = LAUNCHED.lock();
    if let Some(it) = launched.as_mut().filter(|it| it.process.is_current())
        && let Some(endpoint) = it.owner.upgrade().map(Endpoint::of)
        && !endpoint.runtime().inspect()?.is_closed()
    {
        if wish == Wish::Share || (wish == Wish::Own && std::mem::take(&mut it.is_unclaimed)) {
            return Ok((endpoint, Arc::clone(&it.agreement)));
        }
        if it.agreement.rank_table().size() > 1 {
            return Err(Error::new(
                ErrorKind::Launch,
                "this process has joined its job already, and a second one could pair it with \
                 another library on another rank; have each library call Job::join (bml_job_join \
                 in C), or give it a context of the first job, or close that one first",
            ));
        }
    }
    let (endpoint, agreement) = start()?;
    let earlier = launched.replace(Launched {
        process: Process::current(),
        owner: endpoint.downgrade(),
        agreement: Arc::clone(&agreement),
        is_unclaimed: wish == Wish::Share,
        _kept: (wish == Wish::Share).then(|| endpoint.clone()),
    });
    // Closing it may log, and a subscriber may come here.
    drop(launched);
    drop(earlier);
    Ok((endpoint, agreement))
}

/// Frees what is kept of a job that has been closed.
pub(super) fn forget_if_closed() {
    let is_closed = |it: &mut Launched| {
        let endpoint = it.owner.upgrade().map(Endpoint::of);
        endpoint.is_none_or(|it| {
            it.runtime()
                .inspect()
                .is_ok_and(|worker| worker.is_closed())
        })
    };
    // Whoever has the lock is about to replace it.
    let closed = (LAUNCHED.try_lock()).and_then(|mut launched| launched.take_if(is_closed));
    drop(closed);
}

/// Tells apart the crates of one program that start a job for themselves.
pub(super) fn caller(site: &Location<'_>) -> Caller {
    let hash = |value: &dyn Fn(&mut DefaultHasher)| {
        let mut hasher = DefaultHasher::new();
        value(&mut hasher);
        hasher.finish()
    };
    let root = site.file().rsplit_once("src/").map_or("", |it| it.0);
    Caller {
        program: hash(&|hasher| std::env::args_os().for_each(|it| it.hash(hasher))),
        library: hash(&|hasher| root.hash(hasher)),
    }
}
