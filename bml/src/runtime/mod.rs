//! Shares a [`Worker`](bml_proto::Worker) between threads, and drives it.
//!
//! | File | Job |
//! |---|---|
//! | `lock` | Mutual exclusion that is nearly free for a thread that calls alone |
//! | `shared` | Entering and leaving a call, and what is owed on the way out |
//! | `wait` | The wait loop: spin, yield, sleep |
//! | `waiters` | Which callers are blocked, and whom to wake |
//! | `polling`, `tasks` | One poll of a future; which future polls the transports |
//! | `spin` | How long spinning is worth it |
//! | `progress` | The thread that polls while the application is away |
//! | `alarm` | When that thread must wake |
//! | `exit` | Closing at process exit |
//!
//! All but `exit` are generic over `platform` and `worker`, so that `model` can run them under loom.

mod alarm;
mod environment;
mod exit;
mod linux;
mod lock;
mod log_limit;
#[cfg(test)]
mod model;
mod platform;
mod poller;
pub(crate) mod polling;
mod progress;
mod shared;
mod spin;
mod tasks;
mod wait;
mod waiters;
mod worker;

pub(crate) use environment::System;
pub(crate) use exit::{close_at_exit, exiting_since};
pub(crate) use linux::Linux;
pub(crate) use poller::Pollers;
pub(crate) use polling::Polled;
pub(crate) use progress::{
    CONTROL_THREAD_NAME, LONE_CHECK, NAME as THREAD_NAME, ProgressThread, is_alone,
};
pub(crate) use shared::{UNMINDED, UNSETTLED, out_of_line};
pub(crate) use spin::Backoff;
pub(crate) use wait::{after, back_off, wait};
pub(crate) use waiters::Interest;

pub(crate) type Runtime = shared::SharedWorker<Linux, bml_proto::Worker>;
pub(crate) type Guard<'a> = shared::Guard<'a, Linux, bml_proto::Worker>;
