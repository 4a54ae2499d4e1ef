//! Python's buffers, as bytes that bml reads and writes in place.
//!
//! As with every user of the buffer protocol, it is the program's part to leave a buffer alone while
//! an operation has it.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit, ffi};

use crate::element::{self, Element};
use crate::error;

/// Contiguous, writable memory at an address, for arrays without the buffer protocol.
///
/// `owner` is kept while an operation uses the memory. Nothing checks the address.
#[pyclass(module = "bml", frozen)]
pub struct RawBuffer {
    owner: Py<PyAny>,
    span: Span,
    datatype: bml_coll::Datatype,
}

#[pymethods]
impl RawBuffer {
    #[new]
    #[pyo3(signature = (owner, address, nbytes, dtype = "uint8"))]
    fn new(owner: Bound<'_, PyAny>, address: usize, nbytes: usize, dtype: &str) -> PyResult<Self> {
        let py = owner.py();
        let fits = address.checked_add(nbytes).is_some() && isize::try_from(nbytes).is_ok();
        if !fits || (address == 0 && nbytes > 0) {
            let text = format!("there cannot be {nbytes} bytes at address {address:#x}");
            return Err(error::invalid(py, text));
        }
        Ok(Self {
            span: Span::new(std::ptr::with_exposed_provenance_mut(address), nbytes),
            datatype: element::datatype(py, dtype)?,
            owner: owner.unbind(),
        })
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.owner)
    }
}

#[derive(Clone, Copy)]
pub struct Span {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: the memory belongs to no thread.
unsafe impl Send for Span {}
// SAFETY: as above.
unsafe impl Sync for Span {}

impl Span {
    pub fn raw(self) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(self.start.as_ptr(), self.len)
    }

    fn new(start: *mut u8, len: usize) -> Self {
        let start = NonNull::new(start).filter(|_| len > 0);
        Self {
            start: start.unwrap_or(NonNull::dangling()),
            len: start.map_or(0, |_| len),
        }
    }
}

/// An exporter's promise to keep its memory in place. It is dropped only with the GIL.
#[pyclass(frozen)]
struct Export(ffi::Py_buffer);

// SAFETY: it is only released, which any thread that has the GIL may do.
unsafe impl Send for Export {}
// SAFETY: a shared reference allows nothing.
unsafe impl Sync for Export {}

impl Drop for Export {
    fn drop(&mut self) {
        // SAFETY: it is in a `View`, which cannot leave the GIL, or in an object that Python is freeing.
        // The protocol allows releasing a moved copy.
        unsafe { ffi::PyBuffer_Release(&raw mut self.0) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

/// A buffer for the length of one call.
pub struct View<'a, 'py> {
    object: &'a Bound<'py, PyAny>,
    export: Option<Export>,
    span: Span,
    access: Access,
    /// The argument's name.
    pub name: &'static str,
    pub element: Element,
    pub item_size: usize,
}

impl<'a, 'py> View<'a, 'py> {
    pub fn new(
        object: &'a Bound<'py, PyAny>,
        name: &'static str,
        access: Access,
    ) -> PyResult<Self> {
        let view = |export, span, element, item_size| Self {
            object,
            export,
            span,
            access,
            name,
            element,
            item_size,
        };
        if let Ok(raw) = object.cast_exact::<RawBuffer>() {
            let RawBuffer { span, datatype, .. } = *raw.get();
            return Ok(view(None, span, Element::Number(datatype), datatype.size()));
        }
        let exported = export(object, ffi::PyBUF_RECORDS_RO);
        let (export, element, is_contiguous) =
            exported.or_else(|refusal| export_untyped(object, name, refusal))?;
        let flaw = if element == Element::Object {
            "holds Python objects, which cannot leave this process; pickle them"
        } else if access == Access::Write && export.0.readonly != 0 {
            "is read-only, and this call writes to it; pass a bytearray or a writable array"
        } else if !is_contiguous {
            "is not C-contiguous; pass a copy that is, such as numpy.ascontiguousarray gives"
        } else {
            let span = Span::new(export.0.buf.cast(), export.0.len.unsigned_abs());
            let item_size = export.0.itemsize.unsigned_abs().max(1);
            return Ok(view(Some(export), span, element, item_size));
        };
        Err(error::invalid(object.py(), format!("`{name}` {flaw}")))
    }

    pub fn py(&self) -> Python<'py> {
        self.object.py()
    }

    pub fn len(&self) -> usize {
        self.span.len
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the export, or the owner of a raw buffer, keeps the memory in place.
        unsafe { &*self.span.raw() }
    }

    /// An empty span stands for a buffer that plays no part.
    pub fn span_of(view: &Option<Self>) -> Span {
        (view.as_ref()).map_or(Span::new(std::ptr::null_mut(), 0), |view| view.span)
    }

    pub fn hold(self) -> PyResult<Held> {
        let keeper = match self.export {
            Some(export) => Py::new(self.object.py(), export)?.into_any(),
            None => self.object.clone().unbind(),
        };
        Ok(Held {
            _keeper: keeper,
            span: self.span,
            access: self.access,
        })
    }
}

/// Also gives what the buffer holds, and whether it is contiguous.
fn export(object: &Bound<'_, PyAny>, flags: i32) -> PyResult<(Export, Element, bool)> {
    let mut buffer = MaybeUninit::<ffi::Py_buffer>::uninit();
    // SAFETY: the GIL is held, and on success the exporter has filled the struct in. Its shape may
    // point into it, so that is read before it moves.
    unsafe {
        if ffi::PyObject_GetBuffer(object.as_ptr(), buffer.as_mut_ptr(), flags) != 0 {
            return Err(PyErr::fetch(object.py()));
        }
        let is_contiguous = ffi::PyBuffer_IsContiguous(buffer.as_ptr(), b'C' as _) != 0;
        let buffer = buffer.assume_init();
        let format = match buffer.format.is_null() {
            true if flags & ffi::PyBUF_FORMAT == 0 => c"",
            true => c"B",
            false => CStr::from_ptr(buffer.format),
        };
        let element = Element::of(format.to_bytes(), buffer.itemsize.unsigned_abs());
        Ok((Export(buffer), element, is_contiguous))
    }
}

/// NumPy has no format for dates, or for types that other packages add, such as bfloat16.
#[cold]
fn export_untyped(
    object: &Bound<'_, PyAny>,
    name: &str,
    refusal: PyErr,
) -> PyResult<(Export, Element, bool)> {
    let py = object.py();
    if refusal.is_instance_of::<PyTypeError>(py) {
        return Err(PyTypeError::new_err(format!(
            "`{name}` must be a buffer, such as bytes, a bytearray or a NumPy array, and is a {}",
            object.get_type().name()?
        )));
    }
    let has_objects = || object.getattr("dtype")?.getattr("hasobject")?.is_truthy();
    match refusal.is_instance_of::<PyValueError>(py) && has_objects().is_ok_and(|has| !has) {
        true => export(object, ffi::PyBUF_STRIDES),
        false => Err(refusal),
    }
}

/// A buffer that an operation owns. Any thread may drop it, at any time, without a call into Python:
/// PyO3 then puts the release off until a thread has the GIL.
pub struct Held {
    _keeper: Py<PyAny>,
    span: Span,
    access: Access,
}

// SAFETY: the keeper keeps the memory in place. For the rest, see the head of this file.
unsafe impl bml::Buffer for Held {
    fn bytes(&self) -> &[u8] {
        // SAFETY: as above.
        unsafe { &*self.span.raw() }
    }
}

// SAFETY: as above.
unsafe impl bml::BufferMut for Held {
    fn bytes_mut(&mut self) -> &mut [u8] {
        assert!(self.access == Access::Write);
        // SAFETY: as above, and the exporter allows writing.
        unsafe { &mut *self.span.raw() }
    }
}
