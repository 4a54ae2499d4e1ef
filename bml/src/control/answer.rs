//! Carries out a request. Other clients wait meanwhile, so none may wait for a peer.

use std::sync::Arc;

use bml_host::Descriptor;

use super::drainer::Drainer;
use super::member::Member;
use super::message::{Reply, Request};
use super::snapshot;

pub(super) fn answer(
    (request, attachment): (&Request, Option<Descriptor>),
    members: &[Arc<Member>],
    drainer: &mut Drainer,
) -> Reply {
    match request {
        Request::Status => Reply::Status(snapshot::of_process(members)),
        Request::Drain(order) => Reply::Drain(drainer.answer(order, attachment, members)),
    }
}
