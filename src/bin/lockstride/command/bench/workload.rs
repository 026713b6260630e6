//! The types that describe a benchmark workload. Each workload uses the public API alone, and has a plain scalar
//! computation of its result to be checked against.

use std::path::Path;

use lockstride::{Backend, DType, Device, Generator, Ints, Result, Tensor};

use crate::command::Fatal;

pub struct Workload {
    /// Its family, and then its variant after a slash.
    pub name: String,
    /// Inputs are large, so they are made only when they are needed.
    pub make: Box<dyn Fn() -> Result<Problem, Fatal>>,
}

/// The call that is timed.
pub type Call = Box<dyn Fn() -> Result<Tensor>>;

/// The untimed setup: it takes the inputs on a device, and returns the call to time.
pub type Stage = Box<dyn Fn(Vec<Tensor>) -> Result<Call>>;

pub struct Problem {
    /// The named inputs, on the CPU.
    pub inputs: Vec<(String, Tensor)>,
    pub stage: Stage,
    /// Whether the setup runs again before each call, because only a first call does the work being measured.
    pub is_first: bool,
    /// What one call must read and write: each distinct element, once.
    pub bytes: usize,
    /// The number of elements in the result. `expected` gives the value of each.
    pub results: usize,
    pub expected: Box<dyn Fn(usize) -> Sum>,
}

impl Workload {
    pub fn new(name: impl Into<String>, make: impl Fn() -> Result<Problem> + 'static) -> Self {
        Self { name: name.into(), make: Box::new(move || Ok(make()?)) }
    }
}

/// A sum in f64, with the sum of its terms' magnitudes, which bounds the rounding error of any summation order.
#[derive(Clone, Copy, Default)]
pub struct Sum {
    pub value: f64,
    pub magnitude: f64,
}

impl Sum {
    pub fn exactly(value: f64) -> Self {
        Self { value, magnitude: 0.0 }
    }
}

impl FromIterator<f64> for Sum {
    fn from_iter<T: IntoIterator<Item = f64>>(terms: T) -> Self {
        let add = |sum: Self, term: f64| Self { value: sum.value + term, magnitude: sum.magnitude + term.abs() };
        terms.into_iter().fold(Self::default(), add)
    }
}

/// Makes inputs that are the same on every machine.
pub struct Inputs {
    pub cpu: Device,
    random: Generator,
}

impl Inputs {
    pub fn new() -> Result<Self> {
        Ok(Self { cpu: Device::new(Backend::Cpu)?, random: Generator::new(0) })
    }

    /// Uniform numbers from -1 to 1.
    pub fn uniform(&mut self, shape: impl Ints, dtype: DType) -> Result<Tensor> {
        (Tensor::rand(shape, dtype, &mut self.random, &self.cpu)? * 2.0 - 1.0).eval()
    }

    /// As `uniform`, with the values on the host too.
    pub fn floats(&mut self, shape: impl Ints, dtype: DType) -> Result<(Tensor, Vec<f64>)> {
        let tensor = self.uniform(shape, dtype)?;
        values(&tensor).map(|values| (tensor, values))
    }

    pub fn below(&mut self, bound: usize, count: usize) -> Result<Vec<i64>> {
        Tensor::randint(0, bound, count, DType::I64, &mut self.random, &self.cpu)?.to_vec()
    }
}

/// A file's name without its extensions, for the name of a workload.
pub fn stem(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.trim_end_matches(".gz").rsplit_once('.').map_or(&name[..], |(stem, _)| stem).into()
}

pub fn values(tensor: &Tensor) -> Result<Vec<f64>> {
    tensor.to_dtype(DType::F64)?.to_vec()
}
