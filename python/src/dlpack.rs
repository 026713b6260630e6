//! DLPack 1.x, in both directions, and its older form without a version. The structs are those of `dlpack.h`.

use std::{
    ffi::{CStr, c_void},
    ptr::{self, NonNull},
};

use lockstride::{Backend, DType, Device, MAX_RANK, Tensor, interop::cuda};
use pyo3::{ffi, prelude::*, types::PyCapsule};

use crate::{
    array::Array,
    call::{raise, run},
    device::{self, Choice},
    dtype::{self, Kind, TABLE},
    incoming::Incoming,
};

const VERSION: [u32; 2] = [1, 0];
const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;

const CPU: i32 = 1;
const CUDA: i32 = 2;
const CUDA_HOST: i32 = 3;
const CUDA_MANAGED: i32 = 13;
const WEBGPU: i32 = 15;

#[repr(C)]
struct Description {
    data: *mut u8,
    device: [i32; 2],
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
    flags: u64,
    tensor: Description,
}

#[repr(C)]
struct Legacy {
    tensor: Description,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

/// One of the two forms of a managed tensor.
trait Managed: Sized + 'static {
    /// The name of its capsule, before and after a consumer has taken it.
    const NAMES: [&CStr; 2];

    fn new(tensor: Description, flags: u64, context: *mut c_void) -> Self;

    fn parts(&self) -> (&Description, u64, *mut c_void, Option<unsafe extern "C" fn(*mut Self)>);
}

impl Managed for Versioned {
    const NAMES: [&CStr; 2] = [c"dltensor_versioned", c"used_dltensor_versioned"];

    fn new(tensor: Description, flags: u64, context: *mut c_void) -> Self {
        Self { version: VERSION, context, deleter: Some(delete::<Self>), flags, tensor }
    }

    fn parts(&self) -> (&Description, u64, *mut c_void, Option<unsafe extern "C" fn(*mut Self)>) {
        (&self.tensor, self.flags, self.context, self.deleter)
    }
}

impl Managed for Legacy {
    const NAMES: [&CStr; 2] = [c"dltensor", c"used_dltensor"];

    fn new(tensor: Description, _: u64, context: *mut c_void) -> Self {
        Self { tensor, context, deleter: Some(delete::<Self>) }
    }

    fn parts(&self) -> (&Description, u64, *mut c_void, Option<unsafe extern "C" fn(*mut Self)>) {
        (&self.tensor, 0, self.context, self.deleter)
    }
}

fn code(dtype: DType) -> u8 {
    match dtype::kind(dtype) {
        _ if dtype == DType::BF16 => 4,
        Kind::Signed => 0,
        Kind::Unsigned => 1,
        Kind::Float => 2,
        Kind::Boolean => 6,
    }
}

pub fn device_of(device: &Device) -> (i32, i32) {
    let kind = match device.backend() {
        Backend::Cpu => CPU,
        Backend::Cuda => CUDA,
        _ => WEBGPU,
    };
    (kind, device.info().index as i32)
}

fn choice(py: Python<'_>, device: (i32, i32)) -> PyResult<Choice> {
    match device {
        (CPU | CUDA_HOST, _) => Ok(Choice::CPU),
        (CUDA | CUDA_MANAGED, index @ 0..) => {
            device::load_nvrtc(py).map(|()| Choice::Index(Backend::Cuda, index as usize))
        }
        _ => raise!(
            PyBufferError,
            "DLPack's device {device:?} has no memory that can be shared; ask for a copy on the CPU or on CUDA"
        ),
    }
}

/// What an exported tensor keeps alive: the storage, and its shape followed by its strides.
type Kept = (Tensor, Vec<i64>);

/// Frees an exported tensor, on any thread and with or without the GIL.
unsafe extern "C" fn delete<M: Managed>(managed: *mut M) {
    // SAFETY: `into_capsule` boxed both, and a consumer calls this once.
    unsafe { drop(Box::from_raw(Box::from_raw(managed).parts().2.cast::<Kept>())) }
}

/// Frees the tensor of a capsule that no consumer took.
unsafe extern "C" fn destroy<M: Managed>(capsule: *mut ffi::PyObject) {
    // SAFETY: a capsule that still has its first name owns its pointer.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, M::NAMES[0].as_ptr()) != 0 {
            delete::<M>(ffi::PyCapsule_GetPointer(capsule, M::NAMES[0].as_ptr()).cast());
        }
    }
}

fn into_capsule<M: Managed>(py: Python<'_>, tensor: Tensor, address: usize, flags: u64) -> PyResult<Bound<'_, PyAny>> {
    let sizes = tensor.shape().iter().map(|&len| len as i64);
    let lists = Vec::from_iter(sizes.chain(tensor.strides().iter().map(|&stride| stride as i64)));
    let description = Description {
        data: ptr::with_exposed_provenance_mut(address),
        device: device_of(tensor.device()).into(),
        rank: tensor.rank() as i32,
        code: code(tensor.dtype()),
        bits: 8 * tensor.dtype().size() as u8,
        lanes: 1,
        shape: lists.as_ptr(),
        strides: lists[tensor.rank()..].as_ptr(),
        byte_offset: 0,
    };
    let kept: Box<Kept> = Box::new((tensor, lists));
    let managed = NonNull::from(Box::leak(Box::new(M::new(description, flags, Box::into_raw(kept).cast()))));
    // SAFETY: the pointer is valid until the destructor or a consumer frees it.
    let capsule =
        unsafe { PyCapsule::new_with_pointer_and_destructor(py, managed.cast(), M::NAMES[0], Some(destroy::<M>)) };
    capsule.map(Bound::into_any)
}

/// `Array.__dlpack__`.
pub fn export<'py>(
    py: Python<'py>,
    array: &Array,
    stream: Option<isize>,
    max_version: Option<(u32, u32)>,
    wanted: Option<(i32, i32)>,
    copy: Option<bool>,
) -> PyResult<Bound<'py, PyAny>> {
    let (tensor, is_versioned) = (array.untracked()?, max_version.is_some_and(|(major, _)| major >= VERSION[0]));
    let target = choice(py, wanted.unwrap_or(device_of(tensor.device())))?;
    let (tensor, address, flags) = run(py, || {
        let device = target.open()?;
        let exported = match (&device == tensor.device(), copy) {
            (true, Some(true)) => tensor.copy()?,
            (false, Some(false)) => {
                raise!(PyBufferError, "moving the array to {device} is a copy, and `copy` is False")
            }
            _ => tensor.to_device(&device)?,
        };
        if exported.is_read_only() && !is_versioned {
            raise!(PyBufferError, "the array is read-only, which DLPack cannot say before version 1.0");
        }
        match (device.backend(), stream) {
            (Backend::Cpu, None) => device.synchronize()?,
            (Backend::Cuda, Some(-1)) => {}
            // No stream means the legacy default one, whose handle is 1.
            (Backend::Cuda, None | Some(1..)) => {
                // SAFETY: the consumer vouches for its stream.
                unsafe { cuda::make_wait(stream.unwrap_or(1) as *mut c_void, &device) }?
            }
            (_, stream) => raise!(PyValueError, "{} is no stream of {device}", stream.unwrap_or_default()),
        }
        let flags =
            u64::from(exported.is_read_only()) * READ_ONLY + u64::from(!exported.shares_storage(tensor)) * IS_COPIED;
        let address = exported.data_ptr()?.expose_provenance();
        Ok((exported, address, flags))
    })?;
    if is_versioned {
        into_capsule::<Versioned>(py, tensor, address, flags)
    } else {
        into_capsule::<Legacy>(py, tensor, address, flags)
    }
}

/// A managed tensor that this side has taken, and must delete.
struct Taken<M: Managed>(NonNull<M>);

// SAFETY: DLPack lets any thread call a deleter.
unsafe impl<M: Managed> Send for Taken<M> {}

impl<M: Managed> Drop for Taken<M> {
    fn drop(&mut self) {
        // SAFETY: the tensor is alive until its deleter runs, which it does once.
        unsafe { self.0.as_ref().parts().3.into_iter().for_each(|deleter| deleter(self.0.as_ptr())) }
    }
}

impl Description {
    /// # Safety
    /// The lists have `rank` items each.
    unsafe fn elements(&self, is_read_only: bool) -> PyResult<Incoming> {
        let Self { code: given, bits, lanes, rank, .. } = *self;
        let fits = |&dtype: &DType| (code(dtype), 8 * dtype.size(), 1) == (given, bits.into(), lanes);
        let Some(dtype) = TABLE.iter().map(|row| row.0).find(fits) else {
            raise!(
                PyBufferError,
                "DLPack's dtype with the code {given}, {bits} bits and {lanes} lanes is unsupported; it must be real"
            )
        };
        if !(0..=MAX_RANK as i32).contains(&rank) || (rank > 0 && self.shape.is_null()) {
            raise!(PyBufferError, "the tensor has {rank} dimensions, and must have a shape of at most {MAX_RANK}");
        }
        // SAFETY: the caller's promise.
        let list = |items: *const i64| (0..rank as usize).map(move |at| unsafe { *items.add(at) });
        let byte_strides = (!self.strides.is_null())
            .then(|| list(self.strides).map(|stride| stride.saturating_mul(dtype.size() as i64)).collect());
        let first = self.data.expose_provenance().wrapping_add(self.byte_offset as usize);
        Ok(Incoming { first, shape: list(self.shape).collect(), byte_strides, dtype, is_read_only })
    }
}

fn take<M: Managed>(capsule: &Bound<'_, PyCapsule>, may_copy: bool) -> PyResult<(Array, bool)> {
    let (py, managed) = (capsule.py(), capsule.pointer_checked(Some(M::NAMES[0]))?.cast::<M>());
    // SAFETY: a capsule of this name holds a valid managed tensor.
    let (description, flags, ..) = unsafe { managed.as_ref() }.parts();
    // SAFETY: likewise.
    let elements = unsafe { description.elements(flags & READ_ONLY != 0) }?;
    let device = choice(py, description.device.into())?;
    // SAFETY: the name lives for good. It tells the producer that deleting is now up to this side.
    unsafe { ffi::PyCapsule_SetName(capsule.as_ptr(), M::NAMES[1].as_ptr()) };
    // Inside a Python object, the deleter runs with the GIL and never under a device's lock.
    let owner = PyCapsule::new_with_value(py, Taken(managed), c"lockstride.owner")?.into_any();
    // SAFETY: the producer vouches for the memory until its deleter runs.
    Ok((unsafe { elements.into_array(owner, device, may_copy) }?, flags & IS_COPIED != 0))
}

/// Takes the tensor in a DLPack capsule. It gives the array, and whether the producer made a copy for it.
#[pyfunction]
pub fn from_capsule(capsule: &Bound<'_, PyCapsule>, may_copy: bool) -> PyResult<(Array, bool)> {
    if let Ok(managed) = capsule.pointer_checked(Some(Versioned::NAMES[0])) {
        // SAFETY: every version starts with its number.
        match unsafe { managed.cast::<[u32; 2]>().read() } {
            [1, _] => take::<Versioned>(capsule, may_copy),
            [major, minor] => {
                raise!(PyBufferError, "the tensor is of DLPack {major}.{minor}, and only 1.x is supported")
            }
        }
    } else if capsule.is_valid_checked(Some(Legacy::NAMES[0])) {
        take::<Legacy>(capsule, may_copy)
    } else {
        raise!(PyBufferError, "the capsule holds no DLPack tensor, or has been used already")
    }
}
