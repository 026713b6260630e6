//! The class `Generator`, and the functions that draw from one.

use std::{
    cell::RefCell,
    sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst},
    time::Duration,
};

use lockstride::{DType as Inner, Tensor};
use pyo3::prelude::*;

use crate::{
    array::Array,
    call::{functions, run},
    device::Choice,
    dtype::{DEFAULT_FLOAT, DType},
    operand::Ints,
};

/// A seeded source of random numbers, which are the same on every device. There is no global one.
///
/// `draws` is the number of calls that have drawn from it, so the two numbers resume a sequence.
#[pyclass(frozen, module = "lockstride")]
pub struct Generator {
    seed: u64,
    draws: AtomicU64,
    /// A lock, which has the id of the process that holds it, or 0. A forked child ignores its parent's.
    holder: AtomicU32,
}

struct Unlock<'a>(&'a AtomicU32);

impl Drop for Unlock<'_> {
    fn drop(&mut self) {
        self.0.store(0, SeqCst);
    }
}

thread_local! {
    /// For each callback that is under way: the address of a generator, and the library's one that stands in for it.
    static STAND_INS: RefCell<Vec<(*const Generator, *mut lockstride::Generator)>> = const { RefCell::new(Vec::new()) };
}

impl From<lockstride::Generator> for Generator {
    fn from(generator: lockstride::Generator) -> Self {
        Self { seed: generator.seed(), draws: generator.draws().into(), holder: 0.into() }
    }
}

impl Generator {
    fn lock(&self) -> Unlock<'_> {
        let own = std::process::id();
        while self.holder.swap(own, SeqCst) == own {
            std::thread::sleep(Duration::from_micros(50));
        }
        Unlock(&self.holder)
    }

    /// Lends the state. It may wait for another thread, so the caller has released the GIL.
    pub fn with<T>(&self, draw: impl FnOnce(&mut lockstride::Generator) -> T) -> T {
        let is_own = |stand_in: &&(*const Self, _)| std::ptr::eq(stand_in.0, self);
        match STAND_INS.with_borrow(|stand_ins| stand_ins.iter().rfind(is_own).copied()) {
            // SAFETY: `replaced_by` holds this borrow unused. A nested use gets a reborrow through another `replaced_by`.
            Some((_, stand_in)) => draw(unsafe { &mut *stand_in }),
            None => {
                let (_held, mut state) =
                    (self.lock(), lockstride::Generator::resume(self.seed, self.draws.load(SeqCst)));
                let drawn = draw(&mut state);
                self.draws.store(state.draws(), SeqCst);
                drawn
            }
        }
    }

    /// As [`with`](Self::with), for a draw that waits for other threads, which may share this generator. They then draw alike.
    pub fn unlocked<T>(&self, draw: impl FnOnce(&mut lockstride::Generator) -> T) -> T {
        let mut copy = self.with(|state| state.clone());
        let drawn = draw(&mut copy);
        self.with(|state| *state = copy);
        drawn
    }

    /// Runs `body`, in which this thread's draws from this object go to `stand_in`. The library passes a closure the generator that
    /// it must use, and a Python function uses the object that it already has.
    pub fn replaced_by<T>(&self, stand_in: &mut lockstride::Generator, body: impl FnOnce() -> T) -> T {
        struct Pop;
        impl Drop for Pop {
            fn drop(&mut self) {
                STAND_INS.with_borrow_mut(Vec::pop);
            }
        }
        STAND_INS.with_borrow_mut(|stand_ins| stand_ins.push((self, stand_in)));
        let _pop = Pop;
        body()
    }
}

#[pymethods]
impl Generator {
    #[new]
    #[pyo3(signature = (seed, draws = 0))]
    fn new(seed: u64, draws: u64) -> Self {
        lockstride::Generator::resume(seed, draws).into()
    }

    /// The seed that it started from.
    #[getter]
    fn seed(&self) -> u64 {
        self.seed
    }

    /// The number of calls that have drawn from it.
    #[getter]
    fn draws(&self, py: Python<'_>) -> PyResult<u64> {
        Ok(self.__getnewargs__(py)?.1)
    }

    fn __getnewargs__(&self, py: Python<'_>) -> PyResult<(u64, u64)> {
        run(py, || Ok(self.with(|state| (state.seed(), state.draws()))))
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        self.__getnewargs__(py).map(|(seed, draws)| format!("Generator({seed}, draws={draws})"))
    }
}

fn or(dtype: Option<DType>, default: Inner) -> Inner {
    dtype.map_or(default, |dtype| dtype.0)
}

functions! {
    /// Floats that are uniform from 0 up to but not including 1.
    #[pyo3(signature = (shape, generator, *, dtype = None, device = None))]
    fn rand(shape: Ints, generator: &Generator, dtype: Option<DType>, device: Option<Choice>) -> Array {
        generator.with(|state| Tensor::rand(&shape.0[..], or(dtype, DEFAULT_FLOAT), state, &Choice::or_cpu(device)?))
    }

    /// Floats from the standard normal distribution.
    #[pyo3(signature = (shape, generator, *, dtype = None, device = None))]
    fn randn(shape: Ints, generator: &Generator, dtype: Option<DType>, device: Option<Choice>) -> Array {
        generator.with(|state| Tensor::randn(&shape.0[..], or(dtype, DEFAULT_FLOAT), state, &Choice::or_cpu(device)?))
    }

    /// Integers that are uniform from `low` up to but not including `high`.
    #[pyo3(signature = (low, high, shape, generator, *, dtype = None, device = None))]
    fn randint(low: i64, high: i64, shape: Ints, generator: &Generator, dtype: Option<DType>, device: Option<Choice>) -> Array {
        let device = Choice::or_cpu(device)?;
        generator.with(|state| Tensor::randint(low, high, &shape.0[..], or(dtype, Inner::I64), state, &device))
    }

    /// The integers below `n`, in a random order.
    #[pyo3(signature = (n, generator, *, dtype = None, device = None))]
    fn randperm(n: i64, generator: &Generator, dtype: Option<DType>, device: Option<Choice>) -> Array {
        generator.with(|state| Tensor::randperm(n, or(dtype, Inner::I64), state, &Choice::or_cpu(device)?))
    }

    /// For each row of `weights`, `count` indices that are drawn in proportion to them.
    #[pyo3(signature = (weights, count, generator, *, replacement = false))]
    fn multinomial(weights: &Array, count: i64, generator: &Generator, replacement: bool) -> Array {
        generator.with(|state| weights.value().multinomial(count, replacement, state))
    }
}
