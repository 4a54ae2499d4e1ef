//! A collective call's arguments, as bml-coll takes them.
#![allow(unsafe_code)]

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bml_coll::{Collective, Communicator, Datatype, Limits, Op};
use pyo3::prelude::*;

use crate::buffer::{Access, Held, View};
use crate::element::{self, Element};
use crate::handle::{self, Handle};
use crate::operation::{Answer, Operation, Outcome};
use crate::{error, wait};

type Object<'a, 'py> = &'a Bound<'py, PyAny>;
pub type Counts = Option<Vec<i64>>;

/// The arguments as Python gave them, in the order of its signatures.
pub enum Arguments<'a, 'py> {
    Barrier,
    Broadcast(Object<'a, 'py>, i64),
    Reduce(Object<'a, 'py>, i64, &'a str, Option<&'a str>),
    AllReduce(Object<'a, 'py>, &'a str, Option<&'a str>),
    Gather(Object<'a, 'py>, Object<'a, 'py>, i64, Counts),
    Scatter(Object<'a, 'py>, Object<'a, 'py>, i64, Counts),
    AllGather(Object<'a, 'py>, Object<'a, 'py>, Counts),
    ReduceScatter(
        Object<'a, 'py>,
        Object<'a, 'py>,
        &'a str,
        Counts,
        Option<&'a str>,
    ),
    AllToAll(Object<'a, 'py>, Object<'a, 'py>, Counts, Counts),
}

/// Room for the counts that a [`Call`] borrows.
pub type Scaled = [Vec<usize>; 2];

/// Checked arguments.
pub struct Call<'a, 'py> {
    collective: Collective<'a>,
    data: Data<'a, 'py>,
    timeout: Option<Duration>,
}

struct Data<'a, 'py> {
    send: Option<View<'a, 'py>>,
    recv: Option<View<'a, 'py>>,
    datatype: Datatype,
    /// How many of those make one of the program's elements.
    scale: usize,
}

impl<'a, 'py> Data<'a, 'py> {
    /// `reduction` is the operation, and the name of a type that overrides the buffers'.
    #[inline]
    fn new(
        py: Python<'_>,
        (send, recv): (Option<View<'a, 'py>>, Option<View<'a, 'py>>),
        reduction: Option<(Op, Option<&str>)>,
    ) -> PyResult<Self> {
        let (datatype, scale) = match (reduction, &send, &recv) {
            (Some((_, Some(dtype))), ..) => (element::datatype(py, dtype)?, 1),
            (_, Some(a), Some(b)) if (a.element, a.item_size) != (b.element, b.item_size) => {
                let (a, b) = (
                    a.element.describe(a.item_size),
                    b.element.describe(b.item_size),
                );
                let text = format!("`send` holds {a} and `recv` holds {b}; give both one type");
                return Err(error::invalid(py, text));
            }
            (_, Some(view), _) | (_, _, Some(view)) => type_of(view, reduction.map(|it| it.0))?,
            (_, None, None) => (Datatype::U8, 1),
        };
        Ok(Self {
            send,
            recv,
            datatype,
            scale,
        })
    }

    fn counts<'c>(
        &self,
        py: Python<'_>,
        counts: Counts,
        room: &'c mut Vec<usize>,
    ) -> PyResult<Option<&'c [usize]>> {
        let Some(counts) = counts else {
            return Ok(None);
        };
        for count in counts {
            let scaled = usize::try_from(count)
                .ok()
                .and_then(|it| it.checked_mul(self.scale));
            room.push(scaled.ok_or_else(|| error::invalid(py, format!("{count} is not a count")))?);
        }
        Ok(Some(room))
    }
}

#[inline]
fn type_of(view: &View<'_, '_>, op: Option<Op>) -> PyResult<(Datatype, usize)> {
    let flaw = match (view.element, op) {
        (Element::Number(datatype), _) => return Ok((datatype, 1)),
        (Element::Complex(part), None | Some(Op::Sum)) => return Ok((part, 2)),
        (_, None) => return Ok((Datatype::U8, view.item_size)),
        (Element::Complex(_), _) => "complex numbers, which can only be summed",
        _ => {
            "no type that can be reduced; use integers, floats or bools in this machine's byte \
             order, or name the type with dtype="
        }
    };
    Err(error::invalid(
        view.py(),
        format!("`{}` holds {flaw}", view.name),
    ))
}

impl<'a, 'py> Call<'a, 'py> {
    #[inline]
    pub fn new(
        py: Python<'_>,
        (rank, size): (u32, u32),
        (arguments, timeout): (Arguments<'a, 'py>, Option<f64>),
        [first, second]: &'a mut Scaled,
    ) -> PyResult<Self> {
        let read = |object| View::new(object, "send", Access::Read).map(Some);
        let write = |object| View::new(object, "recv", Access::Write).map(Some);
        let in_place = |object, is_written| {
            let access = if is_written {
                Access::Write
            } else {
                Access::Read
            };
            View::new(object, "buffer", access).map(|view| (None, Some(view)))
        };
        let (collective, data) = match arguments {
            Arguments::Barrier => (Collective::Barrier, Data::new(py, (None, None), None)?),
            Arguments::Broadcast(buffer, root) => {
                let root = handle::rank(py, root, size)?;
                let data = Data::new(py, in_place(buffer, rank != root)?, None)?;
                (Collective::Broadcast { root }, data)
            }
            Arguments::Reduce(buffer, root, op, dtype) => {
                let (root, op) = (handle::rank(py, root, size)?, element::op(py, op)?);
                let data = Data::new(py, in_place(buffer, rank == root)?, Some((op, dtype)))?;
                (Collective::Reduce { op, root }, data)
            }
            Arguments::AllReduce(buffer, op, dtype) => {
                let op = element::op(py, op)?;
                let data = Data::new(py, in_place(buffer, true)?, Some((op, dtype)))?;
                (Collective::AllReduce { op }, data)
            }
            Arguments::Gather(send, recv, root, counts) => {
                let root = handle::rank(py, root, size)?;
                let recv = if rank == root { write(recv)? } else { None };
                let data = Data::new(py, (read(send)?, recv), None)?;
                let counts = data.counts(py, counts, first)?;
                (Collective::Gather { root, counts }, data)
            }
            Arguments::Scatter(send, recv, root, counts) => {
                let root = handle::rank(py, root, size)?;
                let send = if rank == root { read(send)? } else { None };
                let data = Data::new(py, (send, write(recv)?), None)?;
                let counts = data.counts(py, counts, first)?;
                (Collective::Scatter { root, counts }, data)
            }
            Arguments::AllGather(send, recv, counts) => {
                let data = Data::new(py, (read(send)?, write(recv)?), None)?;
                let counts = data.counts(py, counts, first)?;
                (Collective::AllGather { counts }, data)
            }
            Arguments::ReduceScatter(send, recv, op, counts, dtype) => {
                let op = element::op(py, op)?;
                let data = Data::new(py, (read(send)?, write(recv)?), Some((op, dtype)))?;
                let counts = data.counts(py, counts, first)?;
                (Collective::ReduceScatter { op, counts }, data)
            }
            Arguments::AllToAll(send, recv, send_counts, recv_counts) => {
                let data = Data::new(py, (read(send)?, write(recv)?), None)?;
                let collective = Collective::AllToAll {
                    send_counts: data.counts(py, send_counts, first)?,
                    recv_counts: data.counts(py, recv_counts, second)?,
                };
                (collective, data)
            }
        };
        Ok(Self {
            collective,
            data,
            timeout: wait::duration(py, timeout)?,
        })
    }

    #[inline]
    pub fn run(
        &self,
        py: Python<'_>,
        handle: &Handle,
        communicator: &Communicator,
    ) -> PyResult<()> {
        let (collective, datatype, timeout) = (self.collective, self.data.datatype, self.timeout);
        let (send, recv) = (
            View::span_of(&self.data.send),
            View::span_of(&self.data.recv),
        );
        let mut raised = None;
        let result = py.detach(|| {
            let mut interrupt = || {
                raised = Python::try_attach(|py| py.check_signals().err()).flatten();
                raised.is_some()
            };
            let limits = Limits {
                timeout,
                interrupt: Some(&mut interrupt),
            };
            // SAFETY: the views outlive the call, and `recv` is writable wherever the call writes it.
            unsafe { communicator.run_raw(collective, datatype, send.raw(), recv.raw(), limits) }
        });
        raised.map_or_else(|| handle.checked(py, result), Err)
    }

    pub fn start(self, py: Python<'_>, communicator: &Communicator) -> PyResult<Started> {
        let (collective, datatype, timeout) = (self.collective, self.data.datatype, self.timeout);
        let (send, recv) = (
            View::span_of(&self.data.send),
            View::span_of(&self.data.recv),
        );
        let hold = |view: Option<View<'_, '_>>| view.map(View::hold).transpose();
        let keep = [hold(self.data.send)?, hold(self.data.recv)?];
        // SAFETY: as above, since the request has `keep` until the call has ended.
        let request = py.detach(|| unsafe {
            communicator.start_raw(collective, datatype, send.raw(), recv.raw(), keep, timeout)
        });
        Ok(Started(Some(request)))
    }
}

pub struct Started(Option<bml_coll::Request<[Option<Held>; 2]>>);

impl Operation for Started {
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Outcome> {
        let Some(request) = &mut self.0 else {
            return Poll::Pending;
        };
        (Pin::new(request).poll(context)).map(|(result, _)| result.map(|()| Answer::Nothing))
    }

    fn wait(&mut self, timeout: Duration) -> Option<Outcome> {
        let ended = self.0.take_if(|request| match timeout.is_zero() {
            true => request.test(),
            false => request.wait_timeout(timeout),
        });
        ended.map(|request| request.wait().0.map(|()| Answer::Nothing))
    }

    fn ends_when_dropped(&self) -> bool {
        false
    }

    /// The other members are in it too. Only revoking the group stops it.
    fn cancel(&mut self) -> bool {
        false
    }
}
