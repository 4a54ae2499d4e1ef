//! `bml.Job`.

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyMapping};

use crate::group::Group;
use crate::handle::{self, Handle};
use crate::scope::Scope;
use crate::{error, params, upcall, wait};

/// The group that runs a job's own collectives. Its messages are the job's, as in Rust and C.
const COLLECTIVES: &str = "bml.Job";

/// This process's part in the job that a launcher started, or else a job of one.
///
/// `params` overrides the `BML_MCA_*` variables and the parameter files.
#[pyclass(module = "bml", frozen, extends = Group)]
pub struct Job {
    size: u32,
    fallbacks: Vec<String>,
}

impl Job {
    fn initializer(
        py: Python<'_>,
        job: bml::Result<bml::Job>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let job = job.map_err(|cause| error::at_start(py, &cause))?;
        let this = Self {
            size: job.size(),
            fallbacks: job.fallbacks().iter().map(ToString::to_string).collect(),
        };
        let all = job.context(COLLECTIVES);
        let handle = Handle::new(py, Scope::Job(job))?;
        let all = handle.checked(py, all)?;
        Ok(Group::initializer(py, handle, &all)?.add_subclass(this))
    }
}

#[pymethods]
impl Job {
    #[new]
    #[pyo3(signature = (params = None))]
    fn new(
        py: Python<'_>,
        params: Option<&Bound<'_, PyMapping>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let params = params::builder(params)?;
        Self::initializer(py, wait::on_a_thread(py, || bml::Job::init_with(params))?)
    }

    /// Starts a job without a launcher. `all_gather` is given this rank's bytes, and gives every
    /// rank's in rank order. It is called up to three times, and the bytes hold secrets.
    #[staticmethod]
    #[pyo3(signature = (rank, size, all_gather, params = None))]
    fn from_all_gather(
        py: Python<'_>,
        rank: u32,
        size: u32,
        all_gather: Py<PyAny>,
        params: Option<&Bound<'_, PyMapping>>,
    ) -> PyResult<Py<Self>> {
        let params = params::builder(params)?;
        let call = |py: Python<'_>, own: &[u8]| -> PyResult<Vec<Vec<u8>>> {
            let parts = upcall::call(all_gather.bind(py), &PyBytes::new(py, own))?;
            parts.try_iter()?.map(|part| part?.extract()).collect()
        };
        let mut raised = None;
        let job = py.detach(|| {
            bml::Job::with_all_gather(rank, size, params, |own| {
                let parts = Python::try_attach(|py| call(py, own)).ok_or("Python is exiting")?;
                parts.map_err(|exception| {
                    raised = Some(exception);
                    "it raised an exception"
                })
            })
        });
        raised.map_or_else(|| Py::new(py, Self::initializer(py, job)?), Err)
    }

    /// For a library: a group of all ranks in the job that the process shares, which is started if
    /// need be.
    #[staticmethod]
    fn join(py: Python<'_>, name: String) -> PyResult<Py<Group>> {
        let group = wait::on_a_thread(py, move || bml::Job::join(&name))?;
        let group = group.map_err(|cause| error::at_start(py, &cause))?;
        let handle = Handle::new(py, Scope::Group(group.clone()))?;
        Py::new(py, Group::initializer(py, handle, &group)?)
    }

    /// A rank's card, with which a process outside the job can reach it.
    fn card_of(this: &Bound<'_, Self>, rank: i64) -> PyResult<Option<Vec<u8>>> {
        let (py, handle) = (this.py(), &this.as_super().as_super().get().handle);
        let rank = handle::rank(py, rank, this.get().size)?;
        Ok(match &*handle.scope(py)? {
            Scope::Job(job) => job.card_of(rank).map(|card| card.to_bytes().into()),
            _ => None,
        })
    }

    /// What failed on any rank during start-up, and what was done about it.
    #[getter]
    fn fallbacks(&self) -> Vec<String> {
        self.fallbacks.clone()
    }
}
