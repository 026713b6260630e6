//! The builder that describes a kernel's parameters and bodies, and checks that description.

use std::{fmt, panic::Location, sync::Arc};

use super::{Kernel, Work};
use crate::{
    base::{
        args::Ints,
        dtype::DType,
        error::{Result, bail},
        layout::MAX_RANK,
    },
    ir::custom::{Definition, MAX_TENSORS, Parameter, Role, Text},
    observe::call::named,
    plan::gpu::GROUP,
};

/// The most scalar parameters of a kernel. With the tensors' layouts, they fill the parameters of a launch.
const MAX_SCALARS: usize = 32;

/// The names that every body has besides its parameters, which no parameter may take.
const BUILT_IN: [&str; 3] = ["id", "local_id", "group_id"];

pub(super) type Body = Arc<dyn Fn(&Work<'_>) -> BodyResult + Send + Sync>;

/// What a CPU body gives. `?` works in it with any error, and `Err("why".into())` makes one.
pub type BodyResult = Result<(), Box<dyn std::error::Error + Send + Sync>>;

/// What a launch does about an index that is out of range. Such a read always gives zero, and such a write is dropped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OutOfRange {
    /// The launch waits for the device, and gives an [`Index`](crate::ErrorKind::Index) error with the tensor, the
    /// index and the bound. The other writes have then taken place.
    #[default]
    Error,
    /// The launch reports nothing, so on a GPU it is queued without waiting. This suits a kernel that has been tested,
    /// and a stencil that pads with zeros.
    Ignore,
}

/// Describes a [`Kernel`] step by step. [`build`](Self::build) reports any mistake.
#[derive(Clone)]
#[must_use = "`build` gives the kernel"]
pub struct Builder {
    definition: Definition,
    workgroup: Option<Result<[usize; 3]>>,
    cpu: Option<Body>,
}

impl Kernel {
    /// Starts a kernel. Its name, an ASCII identifier, shows in errors and profiles.
    pub fn builder(name: impl Into<String>) -> Builder {
        let definition = Definition { name: name.into(), reports: true, ..Definition::default() };
        Builder { definition, workgroup: None, cpu: None }
    }
}

#[track_caller]
fn text(code: impl Into<String>) -> Option<Text> {
    Some(Text { code: code.into(), origin: Location::caller() })
}

impl Builder {
    /// Adds a tensor of `rank` dimensions that the kernel reads. A kernel has 1 to 7 tensors.
    pub fn input(self, name: impl Into<String>, dtype: DType, rank: usize) -> Self {
        self.with(name, dtype, Role::Input(rank))
    }

    /// Adds a tensor that the kernel writes, and may read.
    pub fn output(self, name: impl Into<String>, dtype: DType, rank: usize) -> Self {
        self.with(name, dtype, Role::Output(rank))
    }

    /// Adds a scalar parameter. A kernel may have up to 32, and a new value needs no compilation.
    pub fn scalar(self, name: impl Into<String>, dtype: DType) -> Self {
        self.with(name, dtype, Role::Scalar)
    }

    fn with(mut self, name: impl Into<String>, dtype: DType, role: Role) -> Self {
        self.definition.parameters.push(Parameter { name: name.into(), dtype, role });
        self
    }

    /// The statements that each thread runs on wgpu.
    ///
    /// No body can reach memory outside its tensors' storage. One that runs too long can lose the device.
    #[track_caller]
    pub fn wgsl(mut self, body: impl Into<String>) -> Self {
        self.definition.wgsl.body = text(body);
        self
    }

    /// Declarations for the WGSL body: functions, constants and `var<workgroup>`.
    #[track_caller]
    pub fn wgsl_header(mut self, declarations: impl Into<String>) -> Self {
        self.definition.wgsl.header = text(declarations);
        self
    }

    /// The statements that each thread runs on CUDA, in C++17. No header can be included.
    ///
    /// # Safety
    /// Nothing checks CUDA C++. In the kernel as it is finally built, for every size and all arguments that it or a
    /// clone is launched with, the body must have no undefined behaviour: it must not race, write to an input, store a
    /// bool other than 0 or 1, or touch memory that is neither its own nor an element of its tensors. The accessors
    /// check their indices, and `data` does not.
    #[track_caller]
    pub unsafe fn cuda(mut self, body: impl Into<String>) -> Self {
        self.definition.cuda.body = text(body);
        self
    }

    /// Declarations for the CUDA body, such as `__device__` functions.
    ///
    /// # Safety
    /// As for [`cuda`](Self::cuda).
    #[track_caller]
    pub unsafe fn cuda_header(mut self, declarations: impl Into<String>) -> Self {
        self.definition.cuda.header = text(declarations);
        self
    }

    /// The body for the CPU. Several host threads call it at once, each with a range of the launch's threads.
    ///
    /// The device waits for the body, so the body must not wait for another thread that uses the device. It may use
    /// rayon. Its own calls to lockstride give an [`InUse`](crate::ErrorKind::InUse) error. A panic propagates out of
    /// the launch. So does an error, as [`Body`](crate::ErrorKind::Body) unless it is one of the library's.
    pub fn cpu(self, body: impl Fn(&Work<'_>) -> BodyResult + Send + Sync + 'static) -> Self {
        Self { cpu: Some(Arc::new(body)), ..self }
    }

    /// Groups the threads in boxes of up to 3 dimensions and 256 threads, which can share memory and barriers on a GPU.
    ///
    /// A launch's size must then be a multiple of `shape`. Without this, threads are independent of each other.
    pub fn workgroup(self, shape: impl Ints) -> Self {
        Self { workgroup: Some(super::launch::extents(shape)), ..self }
    }

    /// Chooses what a launch does about an out-of-range index.
    pub fn out_of_range(mut self, policy: OutOfRange) -> Self {
        self.definition.reports = policy == OutOfRange::Error;
        self
    }

    /// Checks the description. A body is compiled at its first launch on each device.
    ///
    /// # Errors
    /// [`Argument`](crate::ErrorKind::Argument) for a bad or repeated name, or with no output or no body.
    /// [`Limit`](crate::ErrorKind::Limit) for too many tensors, scalars, dimensions, or threads in a workgroup.
    pub fn build(self) -> Result<Kernel> {
        named("Builder::build", || {
            check_name(&self.definition.name)?;
            let place = format!("kernel `{}`", self.definition.name);
            self.checked().map_err(|why| why.at(place))
        })
    }

    fn checked(self) -> Result<Kernel> {
        let definition = Definition { workgroup: self.workgroup.transpose()?, ..self.definition };
        for (at, parameter @ Parameter { name, .. }) in definition.parameters.iter().enumerate() {
            check_name(name)?;
            if BUILT_IN.contains(&&name[..]) || definition.parameters[..at].iter().any(|other| other.name == *name) {
                bail!(Argument, "the name `{name}` is taken");
            }
            if let Some(rank) = parameter.rank().filter(|&rank| rank > MAX_RANK) {
                bail!(Limit, "`{name}` has {rank} dimensions, and the limit is {MAX_RANK}");
            }
        }
        let threads = definition.workgroup.map_or(1, |shape| shape.into_iter().fold(1, usize::saturating_mul));
        for (count, limit, what) in [
            (definition.tensors().count(), MAX_TENSORS, "tensors"),
            (definition.scalars().count(), MAX_SCALARS, "scalars"),
            (threads, GROUP, "threads in a workgroup"),
        ] {
            if count > limit {
                bail!(Limit, "it has {count} {what}, and the limit is {limit}");
            }
        }
        if threads == 0 {
            bail!(Argument, "its workgroup has no threads");
        }
        if !definition.tensors().any(Parameter::is_output) {
            bail!(Argument, "it has no `output`");
        }
        if definition.wgsl.body.is_none() && definition.cuda.body.is_none() && self.cpu.is_none() {
            bail!(Argument, "it has no body; give it one with `wgsl`, `cuda` or `cpu`");
        }
        Ok(Kernel { definition: Arc::new(definition), cpu: self.cpu })
    }
}

fn check_name(name: &str) -> Result<()> {
    let is_identifier = name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    if !is_identifier {
        bail!(Argument, "{name:?} is no name; it takes an ASCII letter, then letters, digits and `_`");
    }
    if name == "exact" || name.starts_with("exact_") || name.starts_with("lockstride") {
        bail!(Argument, "the name `{name}` is reserved");
    }
    Ok(())
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("name", &self.definition.name).finish_non_exhaustive()
    }
}
