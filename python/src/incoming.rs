//! Memory on its way from Python to the library, whichever protocol described it.

use lockstride::{DType, Device, Result, Tensor, copies, interop::Foreign};
use pyo3::prelude::*;

use crate::{
    array::Array,
    call::{raise, run},
    device::Choice,
};

pub struct Incoming {
    /// The address of the first element.
    pub first: usize,
    pub shape: Vec<i64>,
    /// It is `None` for row-major order.
    pub byte_strides: Option<Vec<i64>>,
    pub dtype: DType,
    pub is_read_only: bool,
}

impl Incoming {
    /// An array over the memory. Any thread may drop `owner`, since PyO3 puts that off until some thread calls it with the GIL.
    /// Memory that is misaligned is copied if `may_copy`.
    ///
    /// # Safety
    /// The elements are in the memory of `device`, and valid for as long as the owner.
    pub unsafe fn into_array(self, owner: Bound<'_, PyAny>, device: Choice, may_copy: bool) -> PyResult<Array> {
        let (py, owner) = (owner.py(), owner.unbind());
        run(py, || {
            let device = device.open()?;
            if self.dtype == DType::Bool {
                // SAFETY: the caller's promise, and the owner outlives this tensor.
                let bytes = unsafe { self.tensor(DType::U8, None, &device) }?;
                if bytes.expr().gt(1).any((), false)?.item()? {
                    raise!(PyValueError, "the bools have bytes other than 0 and 1; pass their comparison with 0");
                }
            }
            // SAFETY: the caller's promise. As with any two arrays in Python, threads must not race on the memory.
            let import = || unsafe { self.tensor(self.dtype, Some(owner), &device) };
            Ok(if may_copy { import() } else { copies::forbid(import) }?.into())
        })
    }

    /// # Safety
    /// That of [`Foreign::into_tensor`].
    unsafe fn tensor(&self, dtype: DType, owner: Option<Py<PyAny>>, device: &Device) -> Result<Tensor> {
        let packed = Foreign::new(std::ptr::with_exposed_provenance_mut(self.first), &self.shape[..], dtype);
        let elements = self.byte_strides.as_deref().into_iter().fold(packed, Foreign::byte_strides);
        // SAFETY: the caller's promise.
        unsafe { elements.read_only(self.is_read_only).into_tensor(owner, device) }
    }
}
