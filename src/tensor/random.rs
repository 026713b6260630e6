//! The public `Generator`, and the calls that draw seeded random numbers on the device.

use crate::{
    base::{
        args::{Int, Ints},
        dtype::DType,
        error::{Result, bail},
        layout::Layout,
        literal::Literal,
    },
    ir::Func,
    observe::call::named,
    runtime::{
        Device, Recording,
        capture::{self, GeneratorState},
    },
    tensor::{Tensor, expr::Expr, index},
};

/// A source of random numbers that are the same on every backend and in every layout.
///
/// It is counter-based (Philox4x32-10): an element depends only on the seed, on how many calls have
/// drawn from the generator before, and on its row-major index. It is not for cryptography.
///
/// ```
/// use lockstride::{Backend, DType, Device, Generator, Tensor};
///
/// let device = Device::new(Backend::Cpu)?;
/// let packed = Tensor::rand([2, 3], DType::F32, &mut Generator::new(7), &device)?;
///
/// let strided = Tensor::zeros([3, 2], DType::F32, &device)?.transpose(0, 1)?;
/// strided.uniform_(0.0, 1.0, &mut Generator::new(7))?;
/// assert_eq!(strided.to_vec::<f32>()?, packed.to_vec::<f32>()?);
/// # Ok::<(), lockstride::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Generator {
    seed: u64,
    draws: u64,
}

impl Generator {
    /// A generator that nothing has drawn from.
    pub fn new(seed: u64) -> Self {
        Self::resume(seed, 0)
    }

    /// The generator that had this [`seed`](Self::seed) and these [`draws`](Self::draws), as for a checkpoint.
    pub fn resume(seed: u64, draws: u64) -> Self {
        Self { seed, draws }
    }

    /// The seed that the generator was made with.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// How many calls have drawn from it.
    pub fn draws(&self) -> u64 {
        self.draws
    }

    /// Runs `call` with the next draw, and advances the generator unless the call fails.
    #[track_caller]
    pub(crate) fn draw<T>(&mut self, op: &'static str, call: impl FnOnce(&Draw) -> Result<T>) -> Result<T> {
        named(op, || call(&self.next_draw()?)).inspect(|_| self.advance())
    }

    pub(super) fn next_draw(&self) -> Result<Draw> {
        let constants = || [self.draws, self.seed].map(|word| Expr::element(word as i64));
        Ok(Draw(capture::draw(self.state())?.map_or_else(constants, |variables| variables.map(Expr::variable))))
    }

    pub(super) fn advance(&mut self) {
        self.draws = self.draws.wrapping_add(1);
    }

    fn state(&self) -> GeneratorState {
        GeneratorState { address: std::ptr::from_ref(self).addr(), seed: self.seed, draws: self.draws }
    }
}

impl Device {
    /// As [`capture`](Self::capture), for a closure that draws random numbers from `generator`, which it is given.
    ///
    /// [`Recording::replay_with`] then draws the next ones. A draw from any other generator is a
    /// [`Capture`](crate::ErrorKind::Capture) error.
    ///
    /// ```
    /// use lockstride::{DType, Device, Generator, Tensor};
    ///
    /// let (device, mut generator) = (Device::best()?, Generator::new(7));
    /// let noise = |generator: &mut Generator| Tensor::randn(100, DType::F32, generator, &device);
    /// let mut recording = device.capture_with(&mut generator, noise)?;
    ///
    /// let eager = noise(&mut generator.clone())?;
    /// assert_eq!(recording.replay_with(&mut generator)?.digest()?, eager.digest()?);
    /// assert_eq!(generator.draws(), 2);
    /// # Ok::<(), lockstride::Error>(())
    /// ```
    #[track_caller]
    pub fn capture_with<T>(
        &self,
        generator: &mut Generator,
        body: impl Fn(&mut Generator) -> Result<T>,
    ) -> Result<Recording<T>> {
        Recording::of("capture_with", self, Some(generator.state()), || {
            let outputs = body(generator)?;
            capture::end_drawing(generator.state()).map(|()| outputs)
        })
    }
}

impl<T> Recording<T> {
    /// As [`replay`](Self::replay), but with the random numbers that the closure would draw from `generator`. It
    /// advances the generator as the closure would.
    #[track_caller]
    pub fn replay_with(&mut self, generator: &mut Generator) -> Result<&T> {
        generator.draws = self.replay_drawing(generator.seed, generator.draws)?;
        Ok(self.outputs())
    }
}

/// One draw from a generator: the number of earlier draws, and the seed.
pub(crate) struct Draw([Expr; 2]);

impl Draw {
    pub(crate) fn below(&self, index: Expr, range: u64) -> Expr {
        self.below_each(index, Expr::element(range as i64))
    }

    /// As [`below`](Self::below), with a range for each element.
    pub(super) fn below_each(&self, index: Expr, range: Expr) -> Expr {
        let [draws, seed] = self.0.clone();
        index.apply(Func::Random, [draws, seed, range])
    }

    /// Multiples of 2^-p in [0, 1), in the working dtype, where `dtype` has p bits of precision.
    pub(crate) fn unit(&self, index: Expr, dtype: DType) -> Result<Expr> {
        let Some(fraction_bits) = dtype.fraction_bits() else {
            bail!(DType, "this makes floats, not {dtype}; `randint` and `random_` make integers");
        };
        let steps = 2u64 << fraction_bits;
        Ok(self.below(index, steps).to_dtype(dtype.working()) * (1.0 / steps as f64))
    }

    /// Standard normal numbers in the working dtype, by Box and Muller's method.
    pub(crate) fn normal(&self, index: Expr, dtype: DType) -> Result<Expr> {
        let working = dtype.working();
        let angle = self.unit(index.clone().bit_xor(i64::MIN), if dtype.is_float() { working } else { dtype })?;
        // Floats are dense near 0, so the tails reach 9.2 standard deviations even in f32.
        let survival = (self.below(index, 1 << 62) + 1).to_dtype(working) * 0.5f64.powi(62);
        Ok((survival.log() * -2.0).sqrt() * (angle * std::f64::consts::TAU).cos())
    }

    pub(crate) fn integers(&self, index: Expr, low: i128, high: i128, dtype: DType) -> Result<Expr> {
        if dtype.is_float() {
            bail!(DType, "this makes integers, not {dtype}; `rand` and `uniform_` make floats");
        }
        let (lowest, highest) = dtype.range();
        match u64::try_from(high - low) {
            Ok(range @ 1..) if low >= lowest && high - 1 <= highest => {
                Ok((self.below(index, range) + low as i64).to_dtype(dtype))
            }
            _ => bail!(Argument, "[{low}, {high}) must hold from 1 to 2^64 - 1 values, all within {dtype}"),
        }
    }
}

fn rounded(value: f64, dtype: DType) -> Result<f64> {
    Ok(Literal::from_bits(Literal::Float(value).to_bits(dtype)?, dtype).to_f64())
}

/// Random numbers. Each call that succeeds advances the [`Generator`] by one draw.
impl Tensor {
    /// A contiguous tensor of floats, uniform in [0, 1).
    pub fn rand(shape: impl Ints, dtype: DType, generator: &mut Generator, device: &Device) -> Result<Self> {
        generator
            .draw("rand", |draw| Self::generate(shape, device, |index| Ok(draw.unit(index, dtype)?.to_dtype(dtype))))
    }

    /// A contiguous tensor of floats from the standard normal distribution.
    pub fn randn(shape: impl Ints, dtype: DType, generator: &mut Generator, device: &Device) -> Result<Self> {
        generator
            .draw("randn", |draw| Self::generate(shape, device, |index| Ok(draw.normal(index, dtype)?.to_dtype(dtype))))
    }

    /// The numbers from 0 up to but not including `n` in a random order, as i32 or i64.
    #[track_caller]
    pub fn randperm(n: impl Int, dtype: DType, generator: &mut Generator, device: &Device) -> Result<Self> {
        generator.draw("randperm", |draw| {
            if !matches!(dtype, DType::I32 | DType::I64) {
                bail!(DType, "a permutation is i32 or i64, not {dtype}");
            }
            index::check_count(Layout::row_major(&[n.wide()])?.numel(), "elements")?;
            Self::generate(n, device, |index| Ok(draw.below(index, 1 << 63)))?.argsort(0, false)?.to_dtype(dtype)
        })
    }

    /// A contiguous tensor of integers, uniform from `low` up to but not including `high`.
    pub fn randint(
        low: impl Int,
        high: impl Int,
        shape: impl Ints,
        dtype: DType,
        generator: &mut Generator,
        device: &Device,
    ) -> Result<Self> {
        generator.draw("randint", |draw| {
            Self::generate(shape, device, |index| draw.integers(index, low.wide(), high.wide(), dtype))
        })
    }

    /// Fills this view with floats, uniform from `low` up to but not including `high`.
    ///
    /// # Errors
    /// [`Argument`](crate::ErrorKind::Argument) unless the dtype has a finite, positive distance from
    /// `low` to `high`. Otherwise as [`assign`](Self::assign).
    pub fn uniform_(&self, low: f64, high: f64, generator: &mut Generator) -> Result<()> {
        generator.draw("uniform_", |draw| {
            let (dtype, unit) = (self.dtype(), draw.unit(self.indices(), self.dtype())?);
            let (from, to) = (rounded(low, dtype)?, rounded(high, dtype)?);
            let width = rounded(to - from, dtype.working())?;
            if !(width > 0.0 && width.is_finite()) {
                bail!(Argument, "[{low:?}, {high:?}) must have a finite, positive width in {dtype}");
            }
            // Rounding can reach `high`, which then wraps round to `low`.
            let value = (unit * width + from).to_dtype(dtype);
            self.assign(value.clone().lt(to).where_cond(value, from))
        })
    }

    /// Fills this view with floats from a normal distribution.
    ///
    /// # Errors
    /// [`Argument`](crate::ErrorKind::Argument) unless both numbers are finite and `std` is not negative. Otherwise as
    /// [`assign`](Self::assign).
    pub fn normal_(&self, mean: f64, std: f64, generator: &mut Generator) -> Result<()> {
        generator.draw("normal_", |draw| {
            let (dtype, normal) = (self.dtype(), draw.normal(self.indices(), self.dtype())?);
            if !(rounded(mean, dtype)?.is_finite() && rounded(std, dtype)?.is_finite() && std >= 0.0) {
                bail!(
                    Argument,
                    "the mean is {mean:?} and the deviation {std:?}; both must be finite in {dtype}, and the latter 0 or more"
                );
            }
            self.assign((normal * std + mean).to_dtype(dtype))
        })
    }

    /// Fills this view with integers, uniform from `low` up to but not including `high`.
    ///
    /// # Errors
    /// [`Argument`](crate::ErrorKind::Argument) if the range is empty or exceeds the dtype's. Otherwise as
    /// [`assign`](Self::assign).
    pub fn random_(&self, low: impl Int, high: impl Int, generator: &mut Generator) -> Result<()> {
        generator.draw("random_", |draw| {
            self.assign(draw.integers(self.indices(), low.wide(), high.wide(), self.dtype())?)
        })
    }

    fn indices(&self) -> Expr {
        Expr::position(self.layout().to_row_major())
    }
}
