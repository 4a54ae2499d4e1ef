//! Carries out a request. Other clients wait meanwhile, so none may wait for a peer.

use std::sync::Arc;

use super::member::Member;
use super::message::{Reply, Request};
use super::snapshot;

pub(super) fn answer(request: &Request, members: &[Arc<Member>]) -> Reply {
    match request {
        Request::Status => Reply::Status(snapshot::of_process(members)),
    }
}
