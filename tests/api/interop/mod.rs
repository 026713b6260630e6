//! Tests of foreign memory, and of interrupts. Another library is played by one of our own tensors, which is imported by its address.

#[cfg(feature = "cuda")]
pub mod cuda;
#[cfg(feature = "wgpu-31")]
pub mod wgpu;

use std::{cell::Cell, sync::Arc};

use lockstride::{
    Backend, DType, Device, Error, ErrorKind, Generator, PreparedIndex, Reduce, Result, Tensor,
    autograd::{self, BackwardOptions, Var},
    copies::{self, Reason},
    interop::Foreign,
    interruptible, io,
    train::Parameters,
};

use crate::Outcome;

crate::tests![a_vector_is_kept_or_uploaded, an_interrupt_changes_nothing, a_closure_may_fail_with_its_own_error];

pub const WITH_ADDRESSES: &[crate::Test] = crate::listed![
    any_strides_are_read_in_place,
    imports_may_overlap,
    a_replay_does_not_fuse_over_an_overlap,
    read_only_memory_refuses_every_write,
    misaligned_memory_passes_the_copy_gate,
    the_owner_lives_as_long_as_the_last_view,
    a_gradient_is_not_summed_in_foreign_memory,
    bad_descriptions_are_refused
];

pub const ON_THE_CPU: &[crate::Test] = &[
    ("api::interop::a_mapped_file", a_mapped_file),
    #[cfg(unix)]
    ("api::interop::no_op_reads_past_foreign_memory", no_op_reads_past_foreign_memory),
];

/// The same elements, as a storage of their own.
fn imported(view: &Tensor, is_read_only: bool) -> Result<Tensor> {
    let strides = Vec::from_iter(view.strides().iter().map(|stride| stride * view.dtype().size() as isize));
    let elements = Foreign::new(view.data_ptr()?, view.shape(), view.dtype()).byte_strides(&strides[..]);
    // SAFETY: the alias keeps the memory, and the device orders all ops on it.
    unsafe { elements.read_only(is_read_only).into_tensor(view.alias(), view.device()) }
}

fn random(shape: &[usize], device: &Device) -> Result<Tensor> {
    Tensor::randn(shape, DType::F32, &mut Generator::new(7), device)
}

fn a_vector_is_kept_or_uploaded(device: &Device) -> Outcome {
    let data = vec![1i16, 2, 3, 4, 5, 6];
    let address = data.as_ptr().addr();
    let x = Tensor::from_vec(data, [2, 3], device)?;
    x.mul_(2)?;
    assert_eq!(x.t()?.to_vec::<i16>()?, [2, 8, 4, 10, 6, 12]);
    match device.backend() {
        Backend::Wgpu => {
            assert_eq!(x.data_ptr().unwrap_err().kind(), ErrorKind::Unsupported);
            let elements = Foreign::new([0u8; 4].as_mut_ptr(), 4, DType::U8);
            // SAFETY: it is refused before the address is used.
            assert_eq!(unsafe { elements.into_tensor((), device) }.unwrap_err().kind(), ErrorKind::Unsupported);
        }
        backend => assert_eq!(x.data_ptr()?.addr() == address, backend == Backend::Cpu),
    }
    let doubled = |x: &[Tensor]| x[0].mul(Tensor::from_vec(vec![2i16; 3], 3, x[0].device())?);
    assert!(lockstride::conformance::check_on(std::slice::from_ref(device), &[&x], doubled)?.is_ok());
    assert_eq!(Tensor::from_vec(vec![1f32; 5], [2, 3], device).unwrap_err().kind(), ErrorKind::Shape);
    assert_eq!(Tensor::from_vec(Vec::<f32>::new(), [2, 0], device)?.shape(), [2, 0]);
    Ok(())
}

fn any_strides_are_read_in_place(device: &Device) -> Outcome {
    let whole = random(&[1 + 12 * 16], device)?;
    // The rows are a whole number of wide loads apart, and start where none can.
    let x = whole.narrow(0, 1, 12 * 16)?.view([12, 16])?;
    for view in [x.alias(), x.t()?, x.slice(0, None, None, -2)?, x.narrow(0, 3, 1)?.expand([5, 16])?] {
        let (foreign, report) = copies::record(|| imported(&view, false));
        let foreign = foreign?;
        assert!(report.is_empty() && !foreign.shares_storage(&view));
        assert_eq!(foreign.data_ptr()?, view.data_ptr()?);
        assert_eq!(foreign.add(1)?.digest()?, view.add(1)?.digest()?);
        assert_eq!(foreign.matmul(&foreign.t()?)?.digest()?, view.matmul(&view.t()?)?.digest()?);
    }
    let foreign = imported(&x, false)?;
    assert_eq!(foreign.as_strided(12 * 16, 1, foreign.offset())?.digest()?, x.view(-1)?.digest()?);
    for offset in (0..foreign.offset()).chain([foreign.offset() + 12 * 16]) {
        assert_eq!(foreign.as_strided(1, 1, offset).unwrap_err().kind(), ErrorKind::Index);
    }
    Ok(())
}

type Write = fn(&Tensor, &Tensor) -> Result<()>;

fn reversed(len: usize, device: &Device) -> Result<Tensor> {
    Tensor::arange(len, DType::I64, device)?.flip(0)
}

/// Each kind of call that writes a square matrix in place, from another.
const WRITES: &[Write] = &[
    |to, from| to.assign(from),
    |to, from| to.copy_(from),
    |to, from| to.add_(from),
    |to, from| to.masked_fill_(from.expr().gt(0), from),
    |to, from| from.matmul_into(from, to),
    |to, from| from.gt(0)?.to_dtype(DType::F32)?.to_sparse()?.matmul_into(from, to),
    |to, from| to.index_add_(0, &reversed(to.size(0)?, to.device())?, from),
    |to, from| to.index_add_prepared_(0, &PreparedIndex::new(&reversed(to.size(0)?, to.device())?, to.size(0)?)?, from),
    |to, from| to.index_reduce_(1, &reversed(to.size(0)?, to.device())?, from, Reduce::Amax, true),
    |to, from| to.index_put_(&[&reversed(to.size(0)?, to.device())?], from, false),
    |to, from| to.index_put_(&[&reversed(to.size(0)?, to.device())?], from, true),
    |to, from| to.scatter_(1, &reversed(to.size(0)?, to.device())?.expand(to.shape())?, from),
    |to, from| to.scatter_add_(1, &reversed(to.size(0)?, to.device())?.expand(to.shape())?, from),
];

/// Holds each write between two storages that overlap to the result of the same write from a copy.
pub fn check_overlapping_writes(whole: &Tensor, apart: impl Fn(&Tensor) -> Result<[Tensor; 2]>) -> Outcome {
    let (device, side) = (whole.device(), whole.size(1)?);
    for (at, write) in WRITES.iter().enumerate() {
        whole.assign(random(whole.shape(), device)?)?;
        let want = whole.copy()?;
        write(&want.narrow(0, 1, side)?, &want.narrow(0, 0, side)?.t()?.copy()?)?;
        let [to, from] = apart(whole)?;
        write(&to.narrow(0, 1, side)?, &from.narrow(0, 0, side)?.t()?)?;
        assert_eq!(whole.digest()?, want.digest()?, "write {at}");
    }
    Ok(())
}

fn imports_may_overlap(device: &Device) -> Outcome {
    let whole = random(&[41, 40], device)?;
    check_overlapping_writes(&whole, |x| Ok([imported(x, false)?, imported(x, true)?]))?;
    check_overlapping_writes(&whole, |x| Ok([x.alias(), imported(x, true)?]))?;
    check_overlapping_writes(&whole, |x| Ok([imported(x, false)?, x.alias()]))?;
    let [top, bottom] = [0, 20].map(|row| imported(&whole.narrow(0, row, 20)?, false));
    copies::forbid(|| top?.assign(bottom?))?;
    Ok(())
}

fn a_replay_does_not_fuse_over_an_overlap(device: &Device) -> Outcome {
    let (x, want) = (random(&[48, 48], device)?, random(&[48, 48], device)?);
    let foreign = imported(&x, true)?.t()?;
    let mut step = device.capture(|| x.assign(foreign.add(1)?))?;
    step.replay()?;
    (0..2).try_for_each(|_| want.assign(want.t()?.add(1)?))?;
    assert_eq!(x.digest()?, want.digest()?);
    Ok(())
}

fn read_only_memory_refuses_every_write(device: &Device) -> Outcome {
    let (x, source) = (random(&[4, 4], device)?, Tensor::ones([4, 4], DType::F32, device)?);
    let (before, foreign) = (x.digest()?, imported(&x, true)?);
    let others: &[Write] = &[
        |to, _| to.fill_(1),
        |to, _| to.narrow(0, 0, 1)?.expand([3, 4])?.fill_(1),
        |to, _| to.unfold(0, 2, 1)?.fill_(1),
        |to, _| to.copy_from_slice(&[0f32; 16]),
        |to, from| to.copy_(&from.to_device(&Device::new(Backend::Cpu)?)?),
        |to, _| to.uniform_(0., 1., &mut Generator::new(1)),
        |to, _| to.normal_(0., 1., &mut Generator::new(1)),
        |to, _| imported(&to.to_dtype(DType::I32)?, true)?.random_(0, 9, &mut Generator::new(1)),
        |to, _| Parameters::new().insert("weight", to.alias()).map(drop),
    ];
    for (at, write) in WRITES.iter().chain(others).enumerate() {
        assert_eq!(write(&foreign, &source).map_err(|why| why.kind()), Err(ErrorKind::ReadOnly), "write {at}");
    }
    assert_eq!(x.digest()?, before);
    assert!(foreign.t()?.is_read_only() && !foreign.copy()?.is_read_only() && !x.is_read_only());
    Ok(())
}

fn misaligned_memory_passes_the_copy_gate(device: &Device) -> Outcome {
    let records = [1.5f32, -2., 7.].map(|value| [&[0xff][..], &value.to_le_bytes()].concat()).concat();
    let bytes = Tensor::from_slice(&records, 15, device)?;
    let import = |first, stride: isize| {
        let elements = Foreign::new(bytes.select(0, first)?.data_ptr()?, 3, DType::F32).byte_strides(stride);
        // SAFETY: the elements lie in `bytes`.
        unsafe { elements.into_tensor(bytes.alias(), device) }
    };
    let (forwards, report) = copies::record(|| import(1, 5));
    assert_eq!(forwards?.to_vec::<f32>()?, [1.5, -2., 7.]);
    assert_eq!((report.count(), report.bytes(), report.records()[0].reason), (1, 12, Reason::Misaligned));
    assert_eq!(import(11, -5)?.to_vec::<f32>()?, [7., -2., 1.5]);
    for (first, stride) in [(1, 4), (0, 5)] {
        assert_eq!(copies::forbid(|| import(first, stride)).unwrap_err().kind(), ErrorKind::Copy);
    }
    Ok(())
}

fn the_owner_lives_as_long_as_the_last_view(device: &Device) -> Outcome {
    let owner = Arc::new(Tensor::arange(6, DType::I32, device)?);
    let elements = Foreign::new(owner.data_ptr()?, [2, 3], DType::I32);
    // SAFETY: the owner has these elements.
    let row = unsafe { elements.into_tensor(Arc::clone(&owner), device) }?.select(0, 1)?;
    row.mul_(10)?;
    assert_eq!(Arc::strong_count(&owner), 2);
    std::thread::spawn(|| drop(row)).join().unwrap();
    assert_eq!(Arc::strong_count(&owner), 1);
    assert_eq!(owner.to_vec::<i32>()?, [0, 1, 2, 30, 40, 50]);
    Ok(())
}

fn a_gradient_is_not_summed_in_foreign_memory(device: &Device) -> Outcome {
    let (x, theirs) = (Var::new(random(&[8], device)?)?, Tensor::ones(8, DType::F32, device)?);
    let lent = theirs.alias();
    let uses = [x.mul(2)?, x.mul(3)?];
    let y =
        autograd::custom("lend", &[&x], x.value().copy()?, &[], move |_, _| Ok(vec![Some(imported(&lent, false)?)]))?;
    let total = Var::stack(&[&uses[0], &uses[1], &y], 0)?;
    let gradients = total.backward_with(BackwardOptions::new().gradient(&total.value().ones_like()?))?;
    assert_eq!(gradients.get(&x).unwrap().to_vec::<f32>()?, [6.; 8]);
    assert_eq!(theirs.to_vec::<f32>()?, [1.; 8]);
    Ok(())
}

fn bad_descriptions_are_refused(device: &Device) -> Outcome {
    let x = random(&[4], device)?;
    let (at, null) = (x.data_ptr()?, std::ptr::null_mut());
    for (elements, kind) in [
        (Foreign::new(null, 1, DType::F32), ErrorKind::Argument),
        (Foreign::new(at, -1, DType::F32), ErrorKind::Shape),
        (Foreign::new(at, [1; 9], DType::F32), ErrorKind::Limit),
        (Foreign::new(at, [2, 2], DType::F32).byte_strides(4), ErrorKind::Shape),
        (Foreign::new(at, 3, DType::F32).byte_strides(i64::MAX), ErrorKind::Argument),
        (Foreign::new(at, 3, DType::F32).byte_strides(i64::MIN), ErrorKind::Argument),
    ] {
        // SAFETY: each is refused before the address is used.
        assert_eq!(unsafe { elements.clone().into_tensor((), device) }.unwrap_err().kind(), kind, "{elements:?}");
    }
    // SAFETY: there is no element.
    assert_eq!(unsafe { Foreign::new(null, [0, 3], DType::F32).into_tensor((), device) }?.sum(0, false)?.shape(), [3]);
    Ok(())
}

/// The elements end, or start, right beside a page that cannot be touched.
#[cfg(unix)]
fn no_op_reads_past_foreign_memory(device: &Device) -> Outcome {
    const PAGE: usize = 1 << 16;
    // SAFETY: the mapping is new, and is never unmapped.
    let start = unsafe {
        let pages =
            libc::mmap(std::ptr::null_mut(), 3 * PAGE, 0, libc::MAP_PRIVATE | libc::MAP_ANON, -1, 0).cast::<u8>();
        assert_eq!(libc::mprotect(pages.add(PAGE).cast(), PAGE, libc::PROT_READ | libc::PROT_WRITE), 0);
        pages.add(PAGE)
    };
    for dtype in [DType::U8, DType::I32, DType::F16, DType::F32, DType::F64] {
        for (rows, columns) in [(1, 1), (3, 5), (1, 67), (67, 1), (13, 37), (70, 99)] {
            for first in [0, PAGE - rows * columns * dtype.size()] {
                // SAFETY: the elements lie in the middle page.
                let x =
                    unsafe { Foreign::new(start.wrapping_add(first), [rows, columns], dtype).into_tensor((), device) }?;
                x.assign(
                    Tensor::randint(0, 3, x.shape(), DType::I32, &mut Generator::new(1), device)?.to_dtype(dtype)?,
                )?;
                let results = |x: &Tensor| -> Result<Vec<_>> {
                    let mut all =
                        vec![x.add(x)?, x.t()?.contiguous()?, x.sum(0, false)?, x.amax(1, false)?, x.cumsum(1)?];
                    all.extend([
                        x.sort(1, false)?.0,
                        x.topk(1, 1, true)?.0,
                        x.index_select(0, &reversed(rows, device)?)?,
                    ]);
                    if dtype.is_float() {
                        let sparse = x.t()?.to_sparse()?;
                        all.extend([
                            x.matmul(&x.t()?)?,
                            x.t()?.matmul(x)?,
                            x.matmul(&x.select(0, -1)?)?,
                            x.softmax(1)?,
                        ]);
                        all.extend([sparse.matmul(x)?, x.matmul(&sparse)?, x.var(1, 0, false)?]);
                    }
                    all.iter().map(Tensor::digest).collect()
                };
                assert_eq!(results(&x)?, results(&x.copy()?)?);
            }
        }
    }
    Ok(())
}

fn a_mapped_file(device: &Device) -> Outcome {
    let folder = tempfile::tempdir()?;
    let (path, weight) = (folder.path().join("model.safetensors"), random(&[3, 5], device)?);
    let saved = [("weight", weight.alias()), ("small", weight.to_dtype(DType::I8)?), ("none", weight.narrow(0, 0, 0)?)];
    io::save_safetensors(&path, saved.iter().map(|(name, tensor)| (name, tensor)))?;
    // SAFETY: the file is only ever replaced.
    let map = || unsafe { io::map_safetensors(&path) };
    let mapped = copies::forbid(map)?;
    io::save_safetensors(&path, [("other", &weight.add(1)?)])?;
    for ((name, tensor), (want_name, want)) in mapped.iter().zip(&saved) {
        assert_eq!((&name[..], tensor.digest()?, tensor.is_read_only()), (*want_name, want.digest()?, true));
    }
    drop(mapped);

    let write = |dtype: &str, count: usize, elements: &[u8]| {
        let mut header = format!(r#"{{"x":{{"dtype":"{dtype}","shape":[{count}],"data_offsets":[0,4]}}}}"#);
        header += &" ".repeat((5 - header.len() % 4) % 4);
        std::fs::write(&path, [&(header.len() as u64).to_le_bytes(), header.as_bytes(), elements].concat())
    };
    write("F32", 1, &2.5f32.to_le_bytes())?;
    assert_eq!(map()?[0].1.item::<f32>()?, 2.5);
    assert_eq!(copies::forbid(map).unwrap_err().kind(), ErrorKind::Copy);
    for (dtype, count, elements) in [("BOOL", 4, &[0, 1, 2, 0][..]), ("F32", 1, &[0; 3]), ("F32", 2, &[0; 4])] {
        write(dtype, count, elements)?;
        assert_eq!(map().unwrap_err().kind(), ErrorKind::Format);
    }
    Ok(())
}

fn an_interrupt_changes_nothing(device: &Device) -> Outcome {
    let (x, source) = (random(&[6, 6], device)?, random(&[6, 6], device)?.abs()?);
    let mut stopped = 0;
    for write in WRITES {
        for allowed in 0.. {
            let (before, asked) = (x.digest()?, Cell::new(0));
            match interruptible(|| asked.replace(asked.get() + 1) == allowed, || write(&x, &source)) {
                Ok(()) => break,
                Err(why) => assert_eq!((why.kind(), x.digest()?), (ErrorKind::Interrupted, before)),
            }
            stopped += 1;
        }
    }
    assert!(stopped > WRITES.len());
    Ok(())
}

fn a_closure_may_fail_with_its_own_error(device: &Device) -> Outcome {
    let x = Var::new(random(&[], device)?)?;
    let y = autograd::custom("step", &[&x], x.value().round()?, &[], |_, _| Err(Error::custom("it has no slope")))?;
    let why = y.backward().unwrap_err();
    assert!(why.kind() == ErrorKind::Body && why.to_string().contains("it has no slope"), "{why}");
    Ok(())
}
