//! One member of a group: its machine, joined to its worker.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::task::Poll;

use bml_coll::engine::{Algorithm, Buffers, Layout, Machine, Port, Route};
use bml_proto::{
    ContextKey, Envelope, Filter, Incoming, Match, Members, Notify, Operation, Outgoing, Peer,
    QueueId, RailState, RailStatus, Result, Worker,
};
use btl_core::Span;
use zerocopy::IntoBytes;

use super::program::{Arguments, Call, tuning};

struct Group {
    members: Members,
    key: ContextKey,
    queue: QueueId,
}

struct WorkerPort<'a>(&'a mut Worker, &'a Group);

impl Port for WorkerPort<'_> {
    unsafe fn send(
        &mut self,
        rank: u32,
        tag: u64,
        bytes: *const [u8],
        token: u64,
    ) -> Result<Option<Operation>> {
        let Self(worker, group) = self;
        let peer = group.members.peers()[rank as usize];
        let envelope = Envelope::tagged(tag).within(group.key);
        // SAFETY: the caller's promise.
        let buffer = unsafe { Outgoing::new(bytes.cast(), bytes.len()) };
        if worker.try_send(peer, &envelope, buffer.bytes()) {
            return Ok(None);
        }
        (worker.send(peer, envelope, buffer, Notify::Queue(group.queue, token))).map(Some)
    }

    unsafe fn receive(&mut self, rank: u32, room: *mut [u8], token: u64) -> Result<Operation> {
        let Self(worker, group) = self;
        let peer = Peer::from_index(group.members.peers()[rank as usize]);
        let filter = Filter::new(peer.into(), Match::any_tag().within(group.key));
        // SAFETY: the caller's promise.
        let room = unsafe { Incoming::new(room.cast(), room.len()) };
        worker.receive(filter, room, Notify::Queue(group.queue, token))
    }

    /// Faults change the answer, and must not change a result.
    fn route(&mut self, [next, _]: [u32; 2]) -> Route {
        let Self(worker, group) = self;
        let status = worker.status(group.members.peers()[next as usize]);
        let is_sound = |rail: &RailStatus| rail.state != RailState::Down;
        match status.is_ok_and(|status| status.rails.iter().all(is_sound)) {
            true => Route::Single,
            false => Route::Striped,
        }
    }

    fn cancel(&mut self, operation: Operation) {
        self.0.cancel(operation);
    }

    fn revoke(&mut self, cause: &str) {
        self.0.revoke_group(self.1.key, cause);
    }
}

pub struct Rank {
    group: Group,
    machine: Machine,
    /// Those of the call that is under way.
    arguments: Option<Arguments>,
}

impl Rank {
    pub fn new(worker: &mut Worker, members: Members, layout: Arc<Layout>) -> Self {
        let name = ContextKey::DEFAULT.derive(b"collectives", members.peers());
        let opened = worker.open_context(name, Some(members.clone()));
        let (key, queue) = opened.expect("it is open").expect("the name is new");
        Self {
            machine: Machine::new(layout, members.own_rank(), tuning(members.peers().len())),
            group: Group {
                members,
                key,
                queue,
            },
            arguments: None,
        }
    }

    pub fn algorithm(&self) -> Algorithm {
        self.machine.algorithm().expect("the call succeeded")
    }

    pub fn is_busy(&self) -> bool {
        self.arguments.is_some()
    }

    pub fn begin(&mut self, call: Call) {
        let members = &self.group.members;
        let arguments = call.arguments(members.own_rank() as usize, members.peers().len());
        let arguments = self.arguments.insert(arguments);
        // SAFETY: they are kept, and left alone, until the machine is ready.
        let buffers =
            unsafe { Buffers::new(arguments.send.as_bytes(), arguments.recv.as_mut_bytes()) };
        let (collective, datatype) = arguments.collective();
        (self.machine.begin(collective, datatype, buffers)).expect("the arguments are valid");
    }

    /// The call's outcome if it has just ended. Its buffers are first given to `check`.
    pub fn advance(&mut self, worker: &mut Worker, check: impl Fn(Span)) -> Option<Result<u64>> {
        self.arguments.as_ref()?;
        loop {
            while let Some(completion) = worker.completions().pop(self.group.queue) {
                self.machine.complete(completion.token, completion.result);
            }
            match self.machine.advance(&mut WorkerPort(worker, &self.group)) {
                Poll::Ready(result) => {
                    let mut arguments = self.arguments.take()?;
                    for buffer in [&mut arguments.send, &mut arguments.recv] {
                        let bytes = buffer.as_mut_bytes();
                        // SAFETY: only its addresses are looked at.
                        check(unsafe { Span::new(bytes.as_mut_ptr(), bytes.len()) });
                    }
                    return Some(result.map(|()| arguments.check()));
                }
                Poll::Pending if worker.completions().count(self.group.queue) == 0 => return None,
                Poll::Pending => {}
            }
        }
    }
}
