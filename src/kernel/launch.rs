//! Checking a kernel's arguments, running it, and reporting what went wrong in it.

use std::{fmt, sync::Arc};

use super::{Work, builder::Body};
use crate::{
    backends::{Backend, DeviceKind},
    base::{
        args::Ints,
        dtype::DType,
        error::{Error, Result, bail, error},
        future::complete,
        layout::{Layout, MAX_RANK},
    },
    ir::{
        Buffer, Numbers, Op,
        custom::{self, CUT_SHORT, Custom, Definition, FAULT_SLOTS, Parameter, Share},
    },
    observe::call::named,
    runtime::{
        checks, named_async,
        profiler::{self, Kind},
    },
    tensor::Tensor,
};

/// Launches above this size are refused, since they would run for hours.
const MAX_THREADS: u128 = if usize::BITS < 64 { isize::MAX as u128 } else { 1 << 40 };

/// A tensor, a Rust number or a [`Scalar`](crate::Scalar), for [`Kernel::launch`].
#[allow(private_bounds, reason = "it is sealed")]
pub trait Argument: sealed::Argument {}

impl<T: sealed::Argument + ?Sized> Argument for T {}

mod sealed {
    use half::{bf16, f16};

    use crate::tensor::{
        Tensor,
        expr::{Expr, Scalar},
    };

    pub(crate) trait Argument: Sync {
        /// The tensor, or else the number.
        fn value(&self) -> Result<&Tensor, Expr>;
    }

    impl Argument for Tensor {
        fn value(&self) -> Result<&Tensor, Expr> {
            Ok(self)
        }
    }

    impl<T: Argument + ?Sized> Argument for &T {
        fn value(&self) -> Result<&Tensor, Expr> {
            (**self).value()
        }
    }

    impl Argument for Scalar {
        fn value(&self) -> Result<&Tensor, Expr> {
            Err(self.into())
        }
    }

    macro_rules! numbers {
        ($($type:ty)+) => {$(
            impl Argument for $type {
                fn value(&self) -> Result<&Tensor, Expr> {
                    Err((*self).into())
                }
            }
        )+};
    }
    numbers!(bool u8 i8 i16 u16 i32 u32 i64 u64 isize usize f16 bf16 f32 f64);
}

/// A kernel of your own, for any device that it has a body for. Cloning it is cheap. See the [module](super).
#[derive(Clone)]
pub struct Kernel {
    pub(super) definition: Arc<Definition>,
    pub(super) cpu: Option<Body>,
}

/// Checks a size of up to three dimensions, and pads it with ones.
pub(super) fn extents(sizes: impl Ints) -> Result<[usize; 3]> {
    let sizes = sizes.list();
    if sizes.len() > 3 || sizes.iter().any(|&size| size < 0) {
        bail!(Shape, "threads have at most 3 dimensions, none of them negative, and not {sizes:?}");
    }
    if sizes.iter().any(|&size| size > u32::MAX.into())
        || sizes.iter().map(|&size| size as u128).product::<u128>() > MAX_THREADS
    {
        bail!(Limit, "{sizes:?} threads pass the limit of {} in a dimension, or of {MAX_THREADS} in all", u32::MAX);
    }
    Ok(std::array::from_fn(|dim| sizes.get(dim).map_or(1, |&size| size as usize)))
}

impl Kernel {
    /// The name that it was built with.
    pub fn name(&self) -> &str {
        &self.definition.name
    }

    /// Whether it can be launched on devices of `backend`.
    pub fn has_body(&self, backend: Backend) -> bool {
        match backend {
            Backend::Cpu => self.cpu.is_some(),
            Backend::Wgpu => self.definition.wgsl.body.is_some(),
            Backend::Cuda => self.definition.cuda.body.is_some(),
        }
    }

    /// Runs one thread for each index below `size`, which has up to 3 dimensions, on the tensors' device.
    ///
    /// The arguments come in the order of the parameters. Neighbouring threads differ in their last index, so that is
    /// the one to read adjacent elements with. A size beyond the device's grid is split. An input that may overlap an
    /// output is copied first, which [`copies`](crate::copies) sees. The launch is atomic to other threads.
    ///
    /// # Errors
    /// - [`MissingBody`](crate::ErrorKind::MissingBody) for this backend, or [`Compile`](crate::ErrorKind::Compile)
    ///   with the line of the body.
    /// - An argument that does not suit its parameter, by name. Outputs must not
    ///   [`Overlap`](crate::ErrorKind::Overlap).
    /// - [`Limit`](crate::ErrorKind::Limit) if a dimension passes 2³² − 1, or on wgpu if a tensor spans more than
    ///   one binding.
    /// - What [`OutOfRange`](super::OutOfRange) describes, and [`Limit`](crate::ErrorKind::Limit) if the driver cut a
    ///   loop short. Under [`defer_checks`](crate::defer_checks) these two come at the next wait.
    #[track_caller]
    pub fn launch(&self, size: impl Ints, arguments: &[&dyn Argument]) -> Result<()> {
        complete(self.launch_async(size, arguments))
    }

    /// The `async` form of [`launch`](Self::launch).
    #[track_caller]
    pub fn launch_async(&self, size: impl Ints, arguments: &[&dyn Argument]) -> impl Future<Output = Result<()>> {
        let bound = named("launch", || Ok((extents(size)?, self.bind(arguments)?)));
        named_async("launch", async move {
            let launched = async {
                let (size, (tensors, scalars)) = bound?;
                self.check(size, &tensors)?;
                if size.contains(&0) {
                    return Ok(());
                }
                tensors[0].device().call_async("launch", self.run(size, &tensors, &scalars)).await
            };
            launched.await.map_err(|why| in_kernel(&self.definition, why))
        })
    }

    /// Checks the arguments against the parameters, and returns the tensors and the scalars' bits.
    fn bind<'a>(&self, arguments: &[&'a dyn Argument]) -> Result<(Vec<&'a Tensor>, Numbers)> {
        let (parameters, mut tensors, mut scalars) = (&self.definition.parameters, Vec::new(), Numbers::default());
        if arguments.len() != parameters.len() {
            let names: Vec<_> = parameters.iter().map(|parameter| &parameter.name[..]).collect();
            bail!(Argument, "it takes {} arguments ({}), not {}", names.len(), names.join(", "), arguments.len());
        }
        for (parameter @ Parameter { name, dtype, .. }, &argument) in parameters.iter().zip(arguments) {
            match (parameter.rank(), argument.value()) {
                (Some(_), Ok(tensor)) if tensor.dtype() != *dtype => {
                    bail!(DType, "`{name}` takes {dtype}, not {}; cast with `to_dtype`", tensor.dtype())
                }
                (Some(rank), Ok(tensor)) if tensor.rank() != rank => {
                    bail!(Shape, "`{name}` takes {rank} dimensions, not shape {:?}", tensor.shape())
                }
                (Some(_), Ok(tensor)) if tensor.shape().iter().any(|&size| u32::try_from(size).is_err()) => {
                    bail!(Limit, "`{name}` has shape {:?}, and the limit of a size is {}", tensor.shape(), u32::MAX)
                }
                (Some(_), Ok(tensor)) => tensors.push(tensor),
                (None, Err(number)) => {
                    scalars.extend(&number.as_number(*dtype).map_err(|why| why.at(format_args!("`{name}`")))?)
                }
                (Some(_), _) => bail!(Argument, "`{name}` takes a tensor, not a number"),
                (None, _) => bail!(Argument, "`{name}` takes a number, not a tensor"),
            }
        }
        Ok((tensors, scalars))
    }

    fn check(&self, size: [usize; 3], tensors: &[&Tensor]) -> Result<()> {
        let device = tensors[0].device();
        tensors.iter().try_for_each(|tensor| device.check_same(tensor.device()))?;
        if !self.has_body(device.backend()) {
            let backend = device.backend();
            let method = if backend == Backend::Wgpu { "wgsl".into() } else { backend.to_string() };
            bail!(MissingBody, "it has no body for the {backend} backend; give it one with `{method}`");
        }
        if let Some(shape) = self.definition.workgroup
            && size.iter().zip(shape).any(|(size, side)| !size.is_multiple_of(side))
        {
            bail!(Shape, "{size:?} threads are no multiple of its workgroup, {shape:?}; round the size up");
        }
        let outputs: Vec<_> = self.definition.tensors().zip(tensors).filter(|(tensor, _)| tensor.is_output()).collect();
        for (at, &(Parameter { name, .. }, output)) in outputs.iter().enumerate() {
            output.check_write(output.dtype(), output.shape()).map_err(|why| why.at(format_args!("`{name}`")))?;
            if let Some((other, _)) = outputs[..at].iter().find(|(_, other)| other.may_overlap(output)) {
                bail!(Overlap, "the outputs `{}` and `{name}` may share an element", other.name);
            }
        }
        Ok(())
    }

    async fn run(&self, size: [usize; 3], given: &[&Tensor], scalars: &Numbers) -> Result<()> {
        let (definition, device) = (&self.definition, given[0].device());
        let mut tensors = Vec::new();
        for (parameter, tensor) in definition.tensors().zip(given) {
            let mut outputs = definition.tensors().zip(given).filter(|(other, _)| other.is_output());
            let copied = outputs.find_map(|(_, output)| {
                (!parameter.is_output()).then(|| tensor.copy_if_overlapping(output).transpose())?
            });
            tensors.push(copied.transpose()?.unwrap_or_else(|| tensor.alias()));
        }
        let body = self.cpu.clone();
        let host: custom::Body = Arc::new(move |share: Share<'_>| {
            let outcome = body.as_ref().map_or(Ok(()), |body| body(&Work { share }));
            outcome.map_err(|why| why.downcast().map_or_else(|own| error!(Body, "{own}"), |ours| *ours))
        });
        let views: Vec<_> = tensors.iter().map(Tensor::operand).collect();
        let launch = |faults: &Buffer| {
            device.run(&Op::custom(Custom { definition, size, tensors: &views, scalars, faults, host: &host }))
        };
        // Only a software driver cuts loops short, and waiting for one costs little. That of browsers cuts none.
        if !definition.reports && (device.info().kind != DeviceKind::Software || cfg!(target_family = "wasm")) {
            return launch(Buffer::none());
        }

        let layouts: Vec<_> = tensors.iter().map(|tensor| tensor.layout().clone()).collect();
        let mut table = [0u32; CUT_SHORT + 1];
        if checks::are_deferred() {
            let sizes =
                layouts.iter().flat_map(Layout::dims).flat_map(|(size, stride)| [size as usize, stride as usize]);
            let key: Vec<_> = [Arc::as_ptr(definition).addr()].into_iter().chain(sizes).collect();
            let faults = checks::record(device, &key, || {
                let definition = Arc::clone(definition);
                let decode = move |table: &[u8]| {
                    report(&definition, &layouts, &bytemuck::pod_collect_to_vec(table))
                        .map_err(|why| in_kernel(&definition, why))
                };
                Ok((Tensor::zeros(table.len(), DType::I32, device)?.buffer().clone(), Arc::new(decode)))
            });
            return launch(&faults.await?);
        }
        device.refuse_blocking_in_a_browser()?;
        // The profile counts this upload as a wait, since the fault table is not one of the user's transfers.
        let faults = profiler::on_host(Kind::Wait, device, 0, || device.upload(bytemuck::cast_slice(&table)))?;
        launch(&faults)?;
        let read = device.reader(&faults, 0..faults.bytes()).await?;
        profiler::on_host(Kind::Wait, device, 0, || read(bytemuck::cast_slice_mut(&mut table)))?;
        report(definition, &layouts, &table)
    }
}

fn in_kernel(definition: &Definition, why: Error) -> Error {
    why.at(format_args!("kernel `{}`", definition.name))
}

/// Turns the first fault in the fault table, if there is one, into an error.
fn report(definition: &Definition, layouts: &[Layout], table: &[u32]) -> Result<()> {
    if table[CUT_SHORT] != 0 {
        bail!(Limit, "this driver ends a thread's loops after 65,535 iterations in all, so the results are wrong");
    }
    let found = table.as_chunks().0.iter().enumerate().find(|(_, [is_set, _])| *is_set != 0);
    let Some((slot, &[_, index])) = found else { return Ok(()) };
    let Some((Parameter { name, .. }, layout)) = definition.tensors().zip(layouts).nth(slot / FAULT_SLOTS) else {
        bail!(Index, "it wrote outside its tensors");
    };
    let hint = if (index as i32) < 0 { format!(" (or {}, if it wrapped around)", index as i32) } else { String::new() };
    let hint = if index == u32::MAX { format!(" or more{hint}") } else { hint };
    match slot % FAULT_SLOTS {
        MAX_RANK => bail!(Index, "offset {} leads outside `{name}`, which has {layout}", index as i32),
        dim => bail!(
            Index,
            "index {index}{hint} is out of range for dimension {dim} of `{name}`, of shape {:?}",
            layout.shape()
        ),
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bodies: Vec<_> = Backend::ALL.iter().filter(|&&backend| self.has_body(backend)).collect();
        f.debug_struct("Kernel").field("name", &self.name()).field("bodies", &bodies).finish_non_exhaustive()
    }
}
