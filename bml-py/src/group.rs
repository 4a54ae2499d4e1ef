//! `bml.Group`.
#![allow(clippy::too_many_arguments, reason = "they are Python's signatures")]

use std::sync::Arc;

use pyo3::prelude::*;

use crate::collective::{Arguments, Counts};
use crate::endpoint::Endpoint;
use crate::handle::{self, Handle};
use crate::members::Members;
use crate::request::Request;
use crate::scope::Scope;

type Object<'py> = Bound<'py, PyAny>;

/// Some of a job's processes, with ranks, messages and collectives of their own.
///
/// Every member makes the same collective calls in the same order. Counts are in elements, and
/// blocks lie in rank order. A collective that times out or is interrupted revokes all later ones.
#[pyclass(module = "bml", frozen, subclass, extends = Endpoint)]
pub struct Group {
    members: Members,
}

impl Group {
    /// `group` has the handle's members.
    pub fn initializer(
        py: Python<'_>,
        handle: Arc<Handle>,
        group: &bml::Group,
    ) -> PyResult<PyClassInitializer<Self>> {
        let members = Members::new(py, Arc::clone(&handle), group)?;
        Ok(PyClassInitializer::from(Endpoint { handle }).add_subclass(Self { members }))
    }

    fn nested(&self, py: Python<'_>, name: &str, ranks: Option<&[u32]>) -> PyResult<Py<Self>> {
        let handle = &self.members.handle;
        let group = match (&*handle.scope(py)?, ranks) {
            (Scope::Job(job), None) => job.context(name),
            (Scope::Job(job), Some(ranks)) => job.group(name, ranks),
            (Scope::Group(group), None) => group.context(name),
            (Scope::Group(group), Some(ranks)) => group.group(name, ranks),
            (Scope::Endpoint(_), _) => unreachable!("a group has members"),
        };
        let group = handle.checked(py, group)?;
        let handle = handle.nested(Scope::Group(group.clone()));
        Py::new(py, Self::initializer(py, handle, &group)?)
    }
}

#[pymethods]
impl Group {
    /// This process's rank.
    #[getter]
    fn rank(&self) -> u32 {
        self.members.rank
    }

    /// The number of ranks.
    #[getter]
    fn size(&self) -> u32 {
        self.members.size
    }

    /// The name of the host that a rank runs on.
    fn hostname(&self, py: Python<'_>, rank: i64) -> PyResult<Option<String>> {
        let rank = handle::rank(py, rank, self.members.size)?;
        let scope = self.members.handle.scope(py)?;
        let name = match &*scope {
            Scope::Job(job) => job.hostname(rank),
            Scope::Group(group) => group.hostname(rank),
            Scope::Endpoint(_) => None,
        };
        Ok(name.map(str::to_owned))
    }

    /// A new group with the same members and ranks. It takes no communication.
    fn context(&self, py: Python<'_>, name: &str) -> PyResult<Py<Self>> {
        self.nested(py, name, None)
    }

    /// A new group whose rank `i` is this one's `ranks[i]`. Only its members call this.
    fn group(&self, py: Python<'_>, name: &str, ranks: Vec<i64>) -> PyResult<Py<Self>> {
        let ranks = ranks
            .iter()
            .map(|&it| handle::rank(py, it, self.members.size));
        self.nested(py, name, Some(&ranks.collect::<PyResult<Vec<_>>>()?))
    }

    /// Ends all waiting in the group, on every member, with `RevokedError`. In a `Job` it ends only
    /// the collectives.
    fn revoke(&self, py: Python<'_>, cause: &str) -> PyResult<()> {
        let scope = self.members.handle.scope(py)?;
        if let Ok(communicator) = self.members.communicator(py) {
            py.detach(|| communicator.revoke(cause));
        }
        if let Scope::Group(group) = &*scope {
            py.detach(|| group.revoke(cause));
        }
        Ok(())
    }

    /// Delivers what was sent, and closes. A group closes only itself, and a job all its groups.
    fn close(this: &Bound<'_, Self>) -> PyResult<()> {
        this.get().members.close();
        this.as_super().get().close(this.py())
    }

    fn __repr__(this: &Bound<'_, Self>) -> PyResult<String> {
        let Members { rank, size, .. } = this.get().members;
        Ok(format!(
            "<bml.{} rank={rank} size={size}>",
            this.get_type().name()?
        ))
    }

    /// Waits until every rank has called it.
    #[pyo3(signature = (*, timeout = None))]
    fn barrier(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<()> {
        self.members.run(py, Arguments::Barrier, timeout)
    }

    /// Starts `barrier`.
    #[pyo3(signature = (*, timeout = None))]
    fn ibarrier(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Request> {
        self.members.start(py, Arguments::Barrier, timeout)
    }

    /// Copies the root's buffer into every other rank's.
    #[pyo3(signature = (buffer, root = 0, *, timeout = None))]
    fn broadcast<'py>(
        &self,
        py: Python<'py>,
        buffer: &Object<'py>,
        root: i64,
        timeout: Option<f64>,
    ) -> PyResult<()> {
        self.members
            .run(py, Arguments::Broadcast(buffer, root), timeout)
    }

    /// Starts `broadcast`.
    #[pyo3(signature = (buffer, root = 0, *, timeout = None))]
    fn ibroadcast<'py>(
        &self,
        py: Python<'py>,
        buffer: &Object<'py>,
        root: i64,
        timeout: Option<f64>,
    ) -> PyResult<Request> {
        self.members
            .start(py, Arguments::Broadcast(buffer, root), timeout)
    }

    /// Combines all buffers into the root's. `dtype` overrides the buffer's type.
    #[pyo3(signature = (buffer, root = 0, op = "sum", dtype = None, *, timeout = None))]
    fn reduce<'py>(
        &self,
        py: Python<'py>,
        buffer: &Object<'py>,
        root: i64,
        op: &str,
        dtype: Option<&str>,
        timeout: Option<f64>,
    ) -> PyResult<()> {
        self.members
            .run(py, Arguments::Reduce(buffer, root, op, dtype), timeout)
    }

    /// Starts `reduce`.
    #[pyo3(signature = (buffer, root = 0, op = "sum", dtype = None, *, timeout = None))]
    fn ireduce<'py>(
        &self,
        py: Python<'py>,
        buffer: &Object<'py>,
        root: i64,
        op: &str,
        dtype: Option<&str>,
        timeout: Option<f64>,
    ) -> PyResult<Request> {
        self.members
            .start(py, Arguments::Reduce(buffer, root, op, dtype), timeout)
    }

    /// Combines all buffers into each of them. `dtype` overrides the buffer's type.
    #[pyo3(signature = (buffer, op = "sum", dtype = None, *, timeout = None))]
    fn all_reduce<'py>(
        &self,
        py: Python<'py>,
        buffer: &Object<'py>,
        op: &str,
        dtype: Option<&str>,
        timeout: Option<f64>,
    ) -> PyResult<()> {
        self.members
            .run(py, Arguments::AllReduce(buffer, op, dtype), timeout)
    }

    /// Starts `all_reduce`.
    #[pyo3(signature = (buffer, op = "sum", dtype = None, *, timeout = None))]
    fn iall_reduce<'py>(
        &self,
        py: Python<'py>,
        buffer: &Object<'py>,
        op: &str,
        dtype: Option<&str>,
        timeout: Option<f64>,
    ) -> PyResult<Request> {
        self.members
            .start(py, Arguments::AllReduce(buffer, op, dtype), timeout)
    }

    /// Puts every rank's `send` into the root's `recv`. The others may pass `None` for that.
    #[pyo3(signature = (send, recv, root = 0, counts = None, *, timeout = None))]
    fn gather<'py>(
        &self,
        py: Python<'py>,
        send: &Object<'py>,
        recv: &Object<'py>,
        root: i64,
        counts: Counts,
        timeout: Option<f64>,
    ) -> PyResult<()> {
        self.members
            .run(py, Arguments::Gather(send, recv, root, counts), timeout)
    }

    /// Starts `gather`.
    #[pyo3(signature = (send, recv, root = 0, counts = None, *, timeout = None))]
    fn igather<'py>(
        &self,
        py: Python<'py>,
        send: &Object<'py>,
        recv: &Object<'py>,
        root: i64,
        counts: Counts,
        timeout: Option<f64>,
    ) -> PyResult<Request> {
        self.members
            .start(py, Arguments::Gather(send, recv, root, counts), timeout)
    }

    /// Gives each rank its block of the root's `send`. The others may pass `None` for that.
    #[pyo3(signature = (send, recv, root = 0, counts = None, *, timeout = None))]
    fn scatter<'py>(
        &self,
        py: Python<'py>,
        send: &Object<'py>,
        recv: &Object<'py>,
        root: i64,
        counts: Counts,
        timeout: Option<f64>,
    ) -> PyResult<()> {
        self.members
            .run(py, Arguments::Scatter(send, recv, root, counts), timeout)
    }

    /// Starts `scatter`.
    #[pyo3(signature = (send, recv, root = 0, counts = None, *, timeout = None))]
    fn iscatter<'py>(
        &self,
        py: Python<'py>,
        send: &Object<'py>,
        recv: &Object<'py>,
        root: i64,
        counts: Counts,
        timeout: Option<f64>,
    ) -> PyResult<Request> {
        self.members
            .start(py, Arguments::Scatter(send, recv, root, counts), timeout)
    }

    /// Puts every rank's `send` into every rank's `recv`.
    #[pyo3(signature = (send, recv, counts = None, *, timeout = None))]
    fn all_gather<'py>(
        &self,
        py: Python<'py>,
        send: &Object<'py>,
        recv: &Object<'py>,
        counts: Counts,
        timeout: Option<f64>,
    ) -> PyResult<()> {
        self.members
            .run(py, Arguments::AllGather(send, recv, counts), timeout)
    }

    /// Starts `all_gather`.
    #[pyo3(signature = (send, recv, counts = None, *, timeout = None))]
    fn iall_gather<'py>(
        &self,
        py: Python<'py>,
        send: &Object<'py>,
        recv: &Object<'py>,
        counts: Counts,
        timeout: Option<f64>,
    ) -> PyResult<Request> {
        self.members
            .start(py, Arguments::AllGather(send, recv, counts), timeout)
    }

    /// Combines every rank's `send`, and gives each rank its block of the result.
    #[pyo3(signature = (send, recv, op = "sum", counts = None, dtype = None, *, timeout = None))]
    fn reduce_scatter<'py>(
        &self,
        py: Python<'py>,
        send: &Object<'py>,
        recv: &Object<'py>,
        op: &str,
        counts: Counts,
        dtype: Option<&str>,
        timeout: Option<f64>,
    ) -> PyResult<()> {
        let arguments = Arguments::ReduceScatter(send, recv, op, counts, dtype);
        self.members.run(py, arguments, timeout)
    }

    /// Starts `reduce_scatter`.
    #[pyo3(signature = (send, recv, op = "sum", counts = None, dtype = None, *, timeout = None))]
    fn ireduce_scatter<'py>(
        &self,
        py: Python<'py>,
        send: &Object<'py>,
        recv: &Object<'py>,
        op: &str,
        counts: Counts,
        dtype: Option<&str>,
        timeout: Option<f64>,
    ) -> PyResult<Request> {
        let arguments = Arguments::ReduceScatter(send, recv, op, counts, dtype);
        self.members.start(py, arguments, timeout)
    }

    /// Sends block `i` of `send` to rank `i`, and receives block `i` of `recv` from it.
    #[pyo3(signature = (send, recv, send_counts = None, recv_counts = None, *, timeout = None))]
    fn all_to_all<'py>(
        &self,
        py: Python<'py>,
        send: &Object<'py>,
        recv: &Object<'py>,
        send_counts: Counts,
        recv_counts: Counts,
        timeout: Option<f64>,
    ) -> PyResult<()> {
        let arguments = Arguments::AllToAll(send, recv, send_counts, recv_counts);
        self.members.run(py, arguments, timeout)
    }

    /// Starts `all_to_all`.
    #[pyo3(signature = (send, recv, send_counts = None, recv_counts = None, *, timeout = None))]
    fn iall_to_all<'py>(
        &self,
        py: Python<'py>,
        send: &Object<'py>,
        recv: &Object<'py>,
        send_counts: Counts,
        recv_counts: Counts,
        timeout: Option<f64>,
    ) -> PyResult<Request> {
        let arguments = Arguments::AllToAll(send, recv, send_counts, recv_counts);
        self.members.start(py, arguments, timeout)
    }
}
