//! Decides, when a device opens, how much of its float arithmetic to trust.
//!
//! WGSL lets a device flush subnormals, round either way, fuse and rewrite. So a probe runs through the
//! production kernel and helpers at each level of trust, and the first level with no wrong bit is kept.
//! The same probe tells whether the device's `fma` rounds once, which only fused products need, and a second
//! one whether `NoContraction` can take the place of barriers.

use std::ops::{Div, Neg};

use super::{Wgpu, source::Trust};
use crate::{
    backends::{
        Arithmetic,
        executor::{Driver, KernelExecutor, submit_map},
    },
    base::{
        dtype::DType,
        error::{ErrorKind, Result, bail},
        layout::Layout,
        numerics::{Number, random_below},
    },
    ir::{Buffer, Builder, Elementwise, Func, Function, Op, Primitive, Source, View},
};

const LEVELS: [Arithmetic; 3] = [Arithmetic::Native, Arithmetic::Guarded, Arithmetic::Integer];

/// The value in `kinds` that selects the probe of `fma`.
const FMA: i32 = 4;

/// The most trust that `LOCKSTRIDE_ARITHMETIC` allows.
pub(super) fn most_from_env() -> Result<Arithmetic> {
    let Some(name) = std::env::var_os("LOCKSTRIDE_ARITHMETIC").filter(|name| !name.is_empty()) else {
        return Ok(LEVELS[0]);
    };
    match LEVELS.into_iter().find(|level| name == *level.to_string()) {
        Some(level) => Ok(level),
        None => bail!(Argument, "LOCKSTRIDE_ARITHMETIC is {name:?}, and must be native, guarded or integer"),
    }
}

pub(super) async fn decide(wgpu: &mut Wgpu, most: Arithmetic) -> Result<()> {
    let probe = Probe::<f32>::new(f32::MANTISSA_DIGITS, f32::sqrt);
    let (f32, fma_f32) = probe.first_exact_level(wgpu, most).await?;
    let features = super::features::usable_features(wgpu.device.features(), wgpu.device.adapter_info().backend);
    let takes_spirv = features.contains(wgpu::Features::PASSTHROUGH_SHADERS);
    let no_contraction = takes_spirv && f32 != Arithmetic::Integer && probe.obeys_no_contraction(wgpu, f32).await?;
    let most = if features.contains(wgpu::Features::SHADER_F64) { most } else { Arithmetic::Integer };
    let (f64, fma_f64) = Probe::<f64>::new(f64::MANTISSA_DIGITS, f64::sqrt).first_exact_level(wgpu, most).await?;
    wgpu.dispatcher.set_trust(Trust { f32, f64, fma: [fma_f32, fma_f64], no_contraction });
    Ok(())
}

/// Columns of inputs to [`function`], and what it must give.
struct Probe<T> {
    kinds: Vec<i32>,
    operands: [Vec<T>; 3],
    expected: Vec<T>,
    /// For each row, whether its factors are ordinary or NaN. A guarded device's `fma` is given no others.
    is_screened: Vec<bool>,
}

/// The probe's function. Its first input selects a formula: `a * b + c`, which a device may fuse; `(a + b) - a`, which
/// it may simplify; `a / b`; `sqrt(a)`; and, except at the integer level, the device's own `fma(a, b, c)`.
fn function(dtype: DType, level: Arithmetic) -> Result<Function> {
    let mut builder = Builder::default();
    let [kind, a, b, c] = [DType::I32, dtype, dtype, dtype].map(|dtype| builder.input(dtype));
    let (product, sum) = (builder.apply(Func::Mul, &[a, b])?, builder.apply(Func::Add, &[a, b])?);
    let mut result = builder.apply(Func::Sqrt, &[a])?;
    for (number, (func, operands)) in (0..).zip([(Func::Add, [product, c]), (Func::Sub, [sum, a]), (Func::Div, [a, b])])
    {
        let (number, value) = (builder.scalar(number, DType::I32), builder.apply(func, &operands)?);
        let chosen = builder.apply(Func::Eq, &[kind, number])?;
        result = builder.apply(Func::Where, &[chosen, value, result])?;
    }
    if level != Arithmetic::Integer {
        let (number, value) =
            (builder.scalar(FMA as u64, DType::I32), builder.primitive(Primitive::NativeFma, &[a, b, c], dtype));
        let (chosen, value) = (builder.apply(Func::Eq, &[kind, number])?, builder.apply(Func::Canonical, &[value])?);
        result = builder.apply(Func::Where, &[chosen, value, result])?;
    }
    Ok(builder.finish(result))
}

/// The first two formulas of [`function`], made of the multiply-add that has no barrier. The compiler sees the factors 1
/// and -1.
fn uncontracted_function() -> Result<Function> {
    let mut builder = Builder::default();
    let [kind, a, b, c] = [DType::I32, DType::F32, DType::F32, DType::F32].map(|dtype| builder.input(dtype));
    let [one, minus_one] = [1, -1].map(|value| builder.constant(value, DType::F32));
    let mut term = |operands: [usize; 3]| builder.primitive(Primitive::NativeFma, &operands, DType::F32);
    let (first, sum) = (term([a, b, c]), term([a, one, b]));
    let second = term([a, minus_one, sum]);
    let zero = builder.scalar(0, DType::I32);
    let is_first = builder.apply(Func::Eq, &[kind, zero])?;
    let chosen = builder.apply(Func::Where, &[is_first, first, second])?;
    let result = builder.apply(Func::Canonical, &[chosen])?;
    Ok(builder.finish(result))
}

impl<T: Number + Neg<Output = T> + Div<Output = T>> Probe<T> {
    fn new(precision: u32, sqrt: fn(T) -> T) -> Self {
        let from_bits = |bits: u64| bytemuck::pod_read_unaligned::<T>(&bits.to_le_bytes()[..size_of::<T>()]);
        let (unit, sign) = (1 << (precision - 1), 1u64 << (8 * size_of::<T>() - 1));
        let (infinity, one) = (sign - unit, sign / 2 - unit);
        // Zero, subnormals, the ends of the normal range, half an ulp of 1 for ties, neighbours of 1, and NaN.
        let half_ulp = one - u64::from(precision) * unit;
        let special = [
            0,
            1,
            unit - 1,
            unit,
            unit + 1,
            half_ulp,
            one - unit,
            one - 1,
            one,
            one + 1,
            infinity - 1,
            infinity,
            infinity + 1,
        ];
        let ordinary = (0..8).map(|at| one - 4 * unit + random_below(at, 0, 0, 8 * unit));
        let values: Vec<_> =
            special.into_iter().chain(ordinary).map(from_bits).flat_map(|value| [value, -value]).collect();

        let mut probe =
            Self { kinds: Vec::new(), operands: Default::default(), expected: Vec::new(), is_screened: Vec::new() };
        let (least, most) = (from_bits(half_ulp), from_bits(one + 8 * unit));
        let is_screened = |x: T| x.partial_cmp(&x).is_none() || x == T::ZERO || (least..most).contains(&x.greatest(-x));
        for (a, b) in values.iter().flat_map(|&a| values.iter().map(move |&b| (a, b))) {
            // The product's rounding error, the product alone, and the sum alone.
            let triples = [[a, b, -a.mul(b)], [a, b, -T::ZERO], [a, from_bits(one), b]];
            let twice = triples.map(|[a, b, c]| (0, [a, b, c], a.mul(b).add(c)));
            let once = triples.into_iter().chain([[a, b, a]]).map(|[a, b, c]| (FMA, [a, b, c], a.mul_add(b, c)));
            let others =
                [(1, a.add(b).sub(a)), (2, a / b), (3, sqrt(a))].map(|(kind, result)| (kind, [a, b, b], result));
            for (kind, operands, result) in twice.into_iter().chain(once).chain(others) {
                probe.is_screened.push(is_screened(a) && is_screened(b));
                probe.kinds.push(kind);
                probe.operands.iter_mut().zip(operands).for_each(|(column, operand)| column.push(operand));
                // LLVM would fold the test for NaN into a square root that it can see.
                probe.expected.push(std::hint::black_box(result).canonical());
            }
        }
        // An odd count keeps the kernel one element wide, which compiles faster.
        probe.expected.pop();
        probe
    }

    fn describe(&self, row: usize) -> String {
        let [a, b, c] = self.operands.each_ref().map(|column| column[row]);
        let formula = ["a * b + c", "(a + b) - a", "a / b", "sqrt(a)", "fma(a, b, c)"][self.kinds[row] as usize];
        format!("{formula} is not {:?} for a = {a:?}, b = {b:?}, c = {c:?}", self.expected[row])
    }

    /// Whether `found` is right in the rows that `counts` accepts. The first wrong one is logged.
    fn is_right(&self, found: &[u8], level: Arithmetic, counts: impl Fn(usize) -> bool) -> bool {
        let pairs = found.chunks(size_of::<T>()).zip(T::bytes(&self.expected).chunks(size_of::<T>()));
        let wrong = pairs.enumerate().find(|&(row, (found, expected))| counts(row) && found != expected);
        wrong.inspect(|&(row, _)| log::info!("{level} {} is wrong here: {}", T::DTYPE, self.describe(row))).is_none()
    }

    /// Runs `function` on the probe's rows, and gives the bytes of its results.
    async fn run(&self, wgpu: &mut Wgpu, trust: Trust, function: &Function) -> Result<Vec<u8>> {
        let mut upload = |bytes: &[u8]| -> Result<Buffer> {
            let buffer = wgpu.allocate(bytes.len())?;
            wgpu.write(&buffer, 0, bytes).map(|()| buffer)
        };
        let kinds = upload(bytemuck::cast_slice(&self.kinds))?;
        let operands = self.operands.iter().map(|column| upload(T::bytes(column))).collect::<Result<Vec<_>>>()?;
        let (layout, bytes) = (Layout::of(&[self.expected.len()])?, size_of_val(&self.expected[..]));
        let views = operands.iter().map(|buffer| View::new(buffer, &layout, T::DTYPE));
        let sources: Vec<_> =
            [View::new(&kinds, &layout, DType::I32)].into_iter().chain(views).map(Source::View).collect();

        wgpu.dispatcher.set_trust(trust);
        let out = wgpu.allocate(bytes)?;
        submit_map(
            wgpu,
            &Op::map(View::new(&out, &layout, T::DTYPE), Elementwise::new(function, &sources, layout.shape())),
        )?;
        wgpu.start_read(&out, 0..bytes)?.await
    }

    /// As [`run`](Self::run), but gives nothing if the driver fails on its own arithmetic.
    async fn attempt(&self, wgpu: &mut Wgpu, trust: Trust, function: &Function) -> Result<Option<Vec<u8>>> {
        match self.run(wgpu, trust, function).await {
            Err(why) if trust.f32 != Arithmetic::Integer && why.kind() != ErrorKind::OutOfMemory => {
                log::info!("{} {} arithmetic fails on this device: {why}", trust.f32, T::DTYPE);
                // wgpu takes a driver's failure to build a pipeline for the loss of the device.
                *wgpu = Wgpu::new(wgpu.origin.clone()).await?;
                Ok(None)
            }
            found => found.map(Some),
        }
    }

    /// Whether a dense product at this level leaves a row's values to the device.
    fn is_given_to(&self, level: Arithmetic, row: usize) -> bool {
        level == Arithmetic::Native || self.is_screened[row]
    }

    async fn obeys_no_contraction(&self, wgpu: &mut Wgpu, level: Arithmetic) -> Result<bool> {
        let trust = Trust { f32: level, no_contraction: true, ..Trust::NONE };
        let counts = |row| self.kinds[row] < 2 && self.is_given_to(level, row);
        let found = self.attempt(wgpu, trust, &uncontracted_function()?).await?;
        let obeys = found.is_some_and(|found| self.is_right(&found, level, counts));
        log::info!("dense f32 products use {}", if obeys { "NoContraction" } else { "barriers" });
        Ok(obeys)
    }

    /// Finds the highest level up to `most` that gets every bit right, and whether the device's `fma` is also right at
    /// it.
    async fn first_exact_level(&self, wgpu: &mut Wgpu, most: Arithmetic) -> Result<(Arithmetic, bool)> {
        for level in LEVELS.into_iter().skip_while(|&level| level != most) {
            let found = self
                .attempt(wgpu, Trust { f32: level, f64: level, ..Trust::NONE }, &function(T::DTYPE, level)?)
                .await?;
            if let Some(found) = found.filter(|found| self.is_right(found, level, |row| self.kinds[row] != FMA)) {
                let counts = |row| self.kinds[row] == FMA && self.is_given_to(level, row);
                return Ok((level, level != Arithmetic::Integer && self.is_right(&found, level, counts)));
            }
        }
        bail!(
            Unavailable,
            "the device gets {} wrong even in integer arithmetic, so its driver is faulty; try another",
            T::DTYPE
        )
    }
}
