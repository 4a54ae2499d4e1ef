//! Takes the steps of one call after another. It never blocks, and reaches its peers through a [`Port`].
#![allow(unsafe_code)]

use std::sync::Arc;
use std::task::Poll;

use bml::{Error, ErrorKind, Operation, Received, Result};

use crate::buffers::{Buffers, Memory};
use crate::call::Call;
use crate::collective::{Collective, Kind};
use crate::datatype::{Datatype, Op};
use crate::kernel;
use crate::layout::Layout;
use crate::schedule::{
    Algorithm, Area, CENSUS, Census, Message, Planner, Route, Schedule, Span, Step, Tuning,
};
use crate::signature::{self, Disagreement};

/// A group's raw calls. The end of each operation is to be given to [`Machine::complete`].
pub trait Port {
    /// As [`bml::Endpoint::send_raw`].
    ///
    /// # Safety
    /// As for that.
    unsafe fn send(
        &mut self,
        rank: u32,
        tag: u64,
        bytes: *const [u8],
        token: u64,
    ) -> Result<Option<Operation>>;

    /// As [`bml::Endpoint::recv_raw`], for any tag.
    ///
    /// # Safety
    /// As for that.
    unsafe fn receive(&mut self, rank: u32, room: *mut [u8], token: u64) -> Result<Operation>;

    /// The greater of the routes to these ranks, which are always the same ones.
    fn route(&mut self, ranks: [u32; 2]) -> Route;

    /// As [`bml::Endpoint::cancel`].
    fn cancel(&mut self, operation: Operation);

    /// As [`bml::Group::revoke`].
    fn revoke(&mut self, cause: &str);
}

/// One rank's side of a communicator. It must not be dropped in the middle of a call.
pub struct Machine {
    planner: Planner,
    call: Call,
    signature: u64,
    schedule: Schedule,
    /// The signature of the calls that `schedule` is good for.
    planned: Option<u64>,
    /// There is none while the schedule sums a census.
    algorithm: Option<Algorithm>,
    memory: Memory,
    /// The index of the step to take.
    next: usize,
    /// By the index of their steps, which is also their token.
    operations: Vec<Option<Operation>>,
    unfinished: usize,
    disagreement: Option<Disagreement>,
    /// It is for good: later calls fail too.
    failure: Option<Error>,
    is_revoked: bool,
}

impl Machine {
    /// The machine of one rank. All must have the same layout and tuning.
    pub fn new(layout: Arc<Layout>, rank: u32, tuning: Tuning) -> Self {
        Self {
            planner: Planner::new(layout, rank, tuning),
            call: Call::refusal(),
            signature: 0,
            schedule: Schedule::default(),
            planned: None,
            algorithm: None,
            memory: Memory::new(),
            next: 0,
            operations: Vec::new(),
            unfinished: 0,
            disagreement: None,
            failure: None,
            is_revoked: false,
        }
    }

    /// Begins a call, once the last has ended.
    ///
    /// # Errors
    /// If the arguments are invalid. A refusal has then begun, which the other ranks wait for.
    #[inline]
    pub fn begin(
        &mut self,
        collective: Collective<'_>,
        datatype: Datatype,
        buffers: Buffers,
    ) -> Result<()> {
        let checked = (self.call).set(collective, datatype, buffers.lengths(), self.planner.seat());
        self.prepare(if checked.is_ok() {
            buffers
        } else {
            Buffers::NONE
        });
        checked
    }

    /// Begins a call that was checked against these buffers.
    pub(crate) fn begin_checked(&mut self, call: Call, buffers: Buffers) {
        self.call = call;
        self.prepare(buffers);
    }

    #[inline]
    fn prepare(&mut self, buffers: Buffers) {
        assert_eq!(self.unfinished, 0, "the last call has not ended");
        let (call, (rank, size)) = (&self.call, self.planner.seat());
        self.signature = signature::of(call, size);
        self.disagreement = (call.kind == Kind::Refusal).then(|| Disagreement::refusal(rank));
        self.memory.lend(buffers);
        if self.planned != Some(self.signature) {
            self.algorithm = self.planner.plan(&mut self.schedule, call);
            self.planned = Some(self.signature).filter(|&it| signature::is_exact(it));
        }
        // An all-gather copies its input before it writes anything.
        if call.input > 0 && call.output > 0 && call.kind != Kind::AllGather {
            self.failure = self.failure.take().or(self.memory.separate().err());
        }
        self.rewind();
    }

    #[inline]
    fn rewind(&mut self) {
        self.next = 0;
        self.operations.resize(self.schedule.steps.len(), None);
        if let Err(error) = self.memory.reserve_scratch(self.schedule.scratch) {
            self.fail(error);
        }
    }

    /// That of the latest call, if it got far enough to have one.
    pub fn algorithm(&self) -> Option<Algorithm> {
        self.algorithm
    }

    #[inline]
    pub(crate) fn kind(&self) -> Kind {
        self.call.kind
    }

    pub(crate) fn name(&self) -> &'static str {
        self.call.kind.name()
    }

    #[inline]
    fn awaited_step(&self) -> Option<usize> {
        match self.schedule.steps.get(self.next) {
            Some(&Step::Wait(index)) => Some(index),
            _ => self.operations.iter().position(Option::is_some),
        }
    }

    /// The rank whose message, or whose receive, the call is waiting for.
    pub(crate) fn awaited(&self) -> Option<u32> {
        Some(self.message(self.awaited_step()?)?.peer)
    }

    #[inline]
    pub(crate) fn awaits_send(&self) -> bool {
        (self.awaited_step())
            .is_some_and(|index| matches!(self.schedule.steps[index], Step::Send(_)))
    }

    fn message(&self, index: usize) -> Option<Message> {
        match self.schedule.steps.get(index)? {
            Step::Send(message) | Step::Receive(message) => Some(*message),
            _ => None,
        }
    }

    /// Makes this call and all later ones fail, here and on the other ranks.
    #[cold]
    pub fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
    }

    /// For when the endpoint has closed, which ends its operations without completions.
    pub(crate) fn forget_operations(&mut self) {
        self.operations.fill(None);
        self.unfinished = 0;
    }

    /// Takes note of the end of an operation.
    #[inline]
    pub fn complete(&mut self, token: u64, result: Result<Option<Received>>) {
        let index = token as usize;
        if (self.operations.get_mut(index)).is_none_or(|it| it.take().is_none()) {
            return;
        }
        self.unfinished -= 1;
        let received = match result {
            Ok(None) => return,
            Ok(Some(received)) => received,
            Err(error) => match error.message() {
                Some(truncated) => truncated,
                None => return self.fail(error),
            },
        };
        let Some(expected) = self.message(index) else {
            return;
        };
        if received.tag != self.signature || received.len != expected.span.len as u64 {
            self.unexpected(expected, received.tag);
        }
    }

    #[cold]
    fn unexpected(&mut self, expected: Message, tag: u64) {
        if self.disagreement.is_some() {
            return;
        }
        if expected.opens && tag != self.signature {
            let rank = self.planner.seat().0;
            self.disagreement = Some(Disagreement::heard(rank, expected.peer, tag));
        } else {
            let text = format!(
                "{}: rank {} sent a message that is no part of it; run one version of bml-coll on every rank",
                self.name(),
                expected.peer
            );
            self.fail(Error::new(ErrorKind::InvalidArgument, text));
        }
    }

    /// Takes every step that it can. Once it is ready, nothing touches the call's buffers any more.
    #[inline]
    pub fn advance(&mut self, port: &mut impl Port) -> Poll<Result<()>> {
        loop {
            if self.failure.is_none()
                && let Err(error) = self.take_steps(port)
            {
                self.fail(error);
            }
            if self.failure.is_some() {
                self.revoke(port);
            }
            if self.unfinished > 0 {
                return Poll::Pending;
            }
            let result = match (self.failure.clone(), self.disagreement) {
                (Some(failure), _) => Err(self.report(failure)),
                (_, Some(it)) => Err(it.error(self.signature, self.planner.seat().1)),
                _ if self.algorithm.is_none() => match self.follow_census() {
                    Ok(()) => continue,
                    mismatch => mismatch,
                },
                _ => Ok(()),
            };
            self.finish();
            return Poll::Ready(result);
        }
    }

    #[inline]
    fn take_steps(&mut self, port: &mut impl Port) -> Result<()> {
        if self.next == 0 && self.algorithm.is_none() {
            self.enter_census(port);
        }
        while let Some(&step) = self.schedule.steps.get(self.next) {
            let (step, tag) = match self.disagreement {
                None => (Some(step), self.signature),
                Some(disagreement) => (only_opening(step), disagreement.tag()),
            };
            let token = self.next as u64;
            // SAFETY: the buffers are lent until every operation has ended. A schedule writes no bytes
            // that an unfinished operation uses, and reads none that one writes, as its tests check.
            let operation = unsafe {
                match step {
                    Some(Step::Wait(index)) if self.operations[index].is_some() => break,
                    Some(Step::Wait(_)) | None => None,
                    Some(Step::Send(it)) => {
                        port.send(it.peer, tag, self.memory.at(it.span), token)?
                    }
                    Some(Step::Receive(it)) => {
                        Some(port.receive(it.peer, self.memory.at(it.span), token)?)
                    }
                    Some(Step::Reduce { into, with }) => {
                        let (datatype, op) = match self.algorithm {
                            None => (Datatype::U64, Op::Sum),
                            Some(_) => (self.call.datatype, self.call.op),
                        };
                        let (into, with) = (self.memory.at(into), self.memory.at(with));
                        kernel::reduce(datatype, op, &mut *into, &*with);
                        None
                    }
                    Some(Step::Copy { into, from }) => {
                        let (into, from) = (self.memory.at(into), self.memory.at(from));
                        if !std::ptr::addr_eq(into, from) {
                            into.cast::<u8>().copy_from(from.cast(), from.len());
                        }
                        None
                    }
                }
            };
            if operation.is_some() {
                self.operations[self.next] = operation;
                self.unfinished += 1;
            }
            self.next += 1;
        }
        Ok(())
    }

    fn enter_census(&mut self, port: &mut impl Port) {
        let (rank, size) = self.planner.seat();
        let census = if self.call.kind.has_private_counts() {
            Census::of_counts(&self.call, rank, size)
        } else {
            Census::of_route(port.route(self.planner.neighbours()))
        };
        // SAFETY: it is scratch memory, and no message is under way.
        unsafe { &mut *self.memory.at(CENSUS) }.copy_from_slice(&census.to_bytes());
    }

    fn follow_census(&mut self) -> Result<()> {
        // SAFETY: it is scratch memory of that length, and no message is under way.
        let sum = unsafe { self.memory.at(CENSUS).cast::<[u8; Census::LEN]>().read() };
        let census = Census::from_bytes(sum);
        census.check(&self.call)?;
        self.algorithm = Some(
            self.planner
                .plan_rest(&mut self.schedule, &self.call, census),
        );
        self.planned = None;
        self.rewind();
        Ok(())
    }

    #[cold]
    fn revoke(&mut self, port: &mut impl Port) {
        if let (Some(failure), false) = (&self.failure, self.is_revoked) {
            self.is_revoked = true;
            if failure.kind() != ErrorKind::Revoked {
                port.revoke(&failure.to_string());
            }
            (self.operations.iter().flatten()).for_each(|&operation| port.cancel(operation));
        }
    }

    /// Later calls get an error of their own, which quotes this one.
    #[cold]
    fn report(&mut self, failure: Error) -> Error {
        if !matches!(failure.kind(), ErrorKind::Revoked | ErrorKind::Closed) {
            let text =
                format!("the communicator is revoked, so make a new one. Earlier, {failure}");
            self.failure = Some(Error::new(ErrorKind::Revoked, text));
        }
        let Some(disagreement) = self.disagreement else {
            return failure;
        };
        let mismatch = disagreement.error(self.signature, self.planner.seat().1);
        Error::new(failure.kind(), format!("{failure}. Also, {mismatch}"))
    }

    #[inline]
    fn finish(&mut self) {
        let call = &self.call;
        // A peer can send any bytes, and only two are a `bool`.
        if call.datatype == Datatype::Bool && call.writes_output(self.planner.seat().0) {
            let output = self.memory.at(Span::whole(Area::Output, call.output));
            // SAFETY: the call may write it, and no message is under way.
            (unsafe { &mut *output }.iter_mut()).for_each(|byte| *byte = (*byte).min(1));
        }
        self.memory.give_back();
    }
}

/// What is left of a step once the calls are known to differ: the opening goes on without data.
#[cold]
fn only_opening(step: Step) -> Option<Step> {
    let emptied = |message| Message {
        span: Span::EMPTY,
        ..message
    };
    match step {
        Step::Send(message) if message.opens => Some(Step::Send(emptied(message))),
        Step::Receive(message) if message.opens => Some(Step::Receive(emptied(message))),
        Step::Wait(_) => Some(step),
        _ => None,
    }
}
