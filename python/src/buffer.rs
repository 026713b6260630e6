//! Python's buffer protocol, in both directions, for arrays on the CPU.

use std::{
    ffi::{CStr, c_int},
    mem::MaybeUninit,
    ptr,
};

use lockstride::Backend;
use pyo3::{buffer::ElementType, ffi, prelude::*, types::PyMemoryView};

use crate::{
    array::Array,
    call::{raise, run},
    device::Choice,
    dtype::{self, DType, Kind, TABLE},
    incoming::Incoming,
};

fn dtype_of(format: &CStr, size: usize) -> PyResult<lockstride::DType> {
    let kind = match ElementType::from_format(format) {
        _ if matches!(format.to_bytes(), [b'>' | b'!', ..]) => None,
        ElementType::Bool => Some(Kind::Boolean),
        ElementType::UnsignedInteger { .. } => Some(Kind::Unsigned),
        ElementType::SignedInteger { .. } => Some(Kind::Signed),
        ElementType::Float { .. } => Some(Kind::Float),
        _ => None,
    };
    match kind.and_then(|kind| dtype::find(kind, size)) {
        Some(dtype) => Ok(dtype),
        None => raise!(
            PyTypeError,
            "elements of the format {format:?} are unsupported; they must be real and little-endian"
        ),
    }
}

/// An array over an object's buffer. With `dtype`, the buffer's bytes are taken as a list of that.
#[pyfunction]
pub fn from_buffer(object: &Bound<'_, PyAny>, dtype: Option<DType>, may_copy: bool) -> PyResult<Array> {
    // A memoryview holds the buffer, so that a `bytearray` cannot be resized under the array.
    let (owner, mut view) = (PyMemoryView::from(object)?, MaybeUninit::uninit());
    let flags = if dtype.is_some() { ffi::PyBUF_SIMPLE } else { ffi::PyBUF_RECORDS_RO };
    // SAFETY: the view is read only once it has been filled, and is released after its last use.
    let incoming = unsafe {
        if ffi::PyObject_GetBuffer(owner.as_ptr(), view.as_mut_ptr(), flags) != 0 {
            return Err(PyErr::fetch(object.py()));
        }
        let view = view.assume_init_mut();
        let list = |items: *mut isize| Vec::from_iter((0..view.ndim as usize).map(|at| *items.add(at) as i64));
        let described = match dtype {
            Some(DType(dtype)) => Ok((dtype, vec![(view.len as usize / dtype.size()) as i64], None)),
            None => dtype_of(CStr::from_ptr(view.format), view.itemsize as usize)
                .map(|dtype| (dtype, list(view.shape), Some(list(view.strides)))),
        };
        let (first, is_read_only) = (view.buf.expose_provenance(), view.readonly != 0);
        ffi::PyBuffer_Release(view);
        described.map(|(dtype, shape, byte_strides)| Incoming { first, shape, byte_strides, dtype, is_read_only })?
    };
    // SAFETY: a buffer is in the host's memory.
    unsafe { incoming.into_array(owner.into_any(), Choice::CPU, may_copy) }
}

pub fn export(array: Bound<'_, Array>, view: &mut ffi::Py_buffer, flags: c_int) -> PyResult<()> {
    view.obj = ptr::null_mut();
    let (tensor, wants) = (array.get().untracked()?, |flag| flags & flag == flag);
    if tensor.device().backend() != Backend::Cpu {
        raise!(PyBufferError, "the array is on {}, and only one on the CPU has a buffer", tensor.device());
    }
    let Some(format) = TABLE[dtype::row(tensor.dtype())].3 else {
        raise!(PyBufferError, "the buffer protocol has no {}; use DLPack, or `astype`", dtype::name(tensor.dtype()))
    };
    if wants(ffi::PyBUF_WRITABLE) && tensor.is_read_only() {
        raise!(PyBufferError, "the array is read-only");
    }
    let (address, is_column_major) = run(array.py(), || {
        tensor.device().synchronize()?;
        let reversed = tensor.permute(&Vec::from_iter((0..tensor.rank()).rev())[..])?;
        Ok((tensor.data_ptr()?.expose_provenance(), reversed.is_contiguous()))
    })?;
    let has_the_order = match () {
        () if wants(ffi::PyBUF_C_CONTIGUOUS) || !wants(ffi::PyBUF_STRIDES) => tensor.is_contiguous(),
        () if wants(ffi::PyBUF_F_CONTIGUOUS) => is_column_major,
        () => !wants(ffi::PyBUF_ANY_CONTIGUOUS) || tensor.is_contiguous() || is_column_major,
    };
    let (rank, size) = (tensor.rank(), tensor.dtype().size() as isize);
    let Some(len) = (tensor.numel() as isize).checked_mul(size).filter(|_| has_the_order) else {
        raise!(PyBufferError, "the reader cannot take {}; pass it `contiguous(x)`", tensor.layout())
    };

    let sizes = tensor.shape().iter().map(|&len| len as isize);
    let mut lists =
        Box::new(Vec::from_iter(sizes.chain(tensor.strides().iter().map(|stride| stride.wrapping_mul(size)))));
    let given = |flag, at: *mut isize| if wants(flag) && rank > 0 { at } else { ptr::null_mut() };
    view.shape = given(ffi::PyBUF_ND, lists.as_mut_ptr());
    view.strides = given(ffi::PyBUF_STRIDES, lists.as_mut_ptr().wrapping_add(rank));
    view.internal = Box::into_raw(lists).cast();
    view.buf = ptr::with_exposed_provenance_mut(address.max(align_of::<u64>()));
    view.format = if wants(ffi::PyBUF_FORMAT) { format.as_ptr().cast_mut() } else { ptr::null_mut() };
    view.ndim = if wants(ffi::PyBUF_ND) { rank as c_int } else { 1 };
    (view.len, view.itemsize, view.readonly, view.suboffsets) =
        (len, size, tensor.is_read_only().into(), ptr::null_mut());
    view.obj = array.into_ptr();
    Ok(())
}

/// # Safety
/// [`export`] filled the view, which is released only once.
pub unsafe fn release(view: &mut ffi::Py_buffer) {
    // SAFETY: the caller's promise.
    drop(unsafe { Box::from_raw(view.internal.cast::<Vec<isize>>()) });
}
