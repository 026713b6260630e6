//! Workloads of dense f32 tensors.

use std::cell::RefCell;

use lockstride::{DType, Device, Generator, Result, Tensor};

use super::workload::{Call, Inputs, Problem, Sum, Workload};

const TINY_OPS: usize = 1000;

/// A workload that times `call` on random `x` and `y`. The result has `results` elements, and the call reads and writes
/// `moved` elements in all. `expected` gets the values of `x` and `y`, and a result's index.
fn of_pair(
    name: &str,
    shapes: [Vec<usize>; 2],
    [results, moved]: [usize; 2],
    call: impl Fn(&Tensor, &Tensor) -> Result<Tensor> + Copy + 'static,
    expected: impl Fn(&[f64], &[f64], usize) -> Sum + Copy + 'static,
) -> Workload {
    Workload::new(name, move || {
        let mut random = Inputs::new()?;
        let ((x, xs), (y, ys)) = (random.floats(&shapes[0], DType::F32)?, random.floats(&shapes[1], DType::F32)?);
        Ok(Problem {
            inputs: vec![("x".into(), x), ("y".into(), y)],
            stage: Box::new(move |inputs| Ok(Box::new(move || call(&inputs[0], &inputs[1])))),
            is_first: false,
            bytes: moved * size_of::<f32>(),
            results,
            expected: Box::new(move |at| expected(&xs, &ys, at)),
        })
    })
}

fn of_one(
    name: &str,
    shape: &[usize],
    counts: [usize; 2],
    call: impl Fn(&Tensor) -> Result<Tensor> + Copy + 'static,
    expected: impl Fn(&[f64], usize) -> Sum + Copy + 'static,
) -> Workload {
    of_pair(name, [shape.into(), vec![0]], counts, move |x, _| call(x), move |x, _, at| expected(x, at))
}

/// A softmax over each row.
fn softmax(name: &str, shape @ [rows, len]: [usize; 2], as_logarithm: bool) -> Workload {
    Workload::new(name, move || {
        let (x, xs) = Inputs::new()?.floats(shape, DType::F32)?;
        let totals: Vec<f64> = xs.chunks(len).map(|row| row.iter().map(|x| x.exp()).sum()).collect();
        let call = move |x: &Tensor| if as_logarithm { x.log_softmax(1) } else { x.softmax(1) };
        Ok(Problem {
            inputs: vec![("x".into(), x)],
            stage: Box::new(move |inputs| Ok(Box::new(move || call(&inputs[0])))),
            is_first: false,
            bytes: 2 * rows * len * size_of::<f32>(),
            results: rows * len,
            expected: Box::new(move |at| {
                let weight = xs[at].exp() / totals[at / len];
                [if as_logarithm { weight.ln() } else { weight }].into_iter().collect()
            }),
        })
    })
}

/// Draws uniform or normal numbers. They must equal the same draw in f64, apart from rounding.
fn random(name: &str, len: usize, is_normal: bool) -> Workload {
    let draw = move |dtype, device: &Device| match is_normal {
        true => Tensor::randn(len, dtype, &mut Generator::new(1), device),
        false => Tensor::rand(len, dtype, &mut Generator::new(1), device),
    };
    Workload::new(name, move || {
        let cpu = Inputs::new()?.cpu;
        let wide = draw(DType::F64, &cpu)?.to_vec::<f64>()?;
        Ok(Problem {
            // This input only tells the stage which device to use.
            inputs: vec![("x".into(), Tensor::zeros(1, DType::F32, &cpu)?)],
            stage: Box::new(move |inputs| Ok(Box::new(move || draw(DType::F32, inputs[0].device())))),
            is_first: false,
            bytes: len * size_of::<f32>(),
            results: len,
            // Near 0, a normal number comes from the logarithm of nearly 1, which magnifies rounding errors.
            expected: Box::new(move |at| Sum { value: wide[at], magnitude: if is_normal { 40.0 } else { 1.0 } }),
        })
    })
}

/// Additions of 16 elements, in `CHAINS` sums that take turns. A recording can fuse those of one chain, and not those of two.
fn tiny_ops<const CHAINS: usize>(name: &str, is_replayed: bool) -> Workload {
    let chain = |x: &Tensor, y: &Tensor| {
        let mut sums: [_; CHAINS] = std::array::from_fn(|_| x.alias());
        for at in 0..TINY_OPS {
            sums[at % CHAINS] = sums[at % CHAINS].add(y)?;
        }
        Ok(sums[0].alias())
    };
    let eager = of_pair(name, [vec![16], vec![16]], [16, TINY_OPS * 48], chain, |x, y, at| {
        Sum::exactly((0..TINY_OPS / CHAINS).fold(x[at] as f32, |sum, _| sum + y[at] as f32).into())
    });
    if !is_replayed {
        return eager;
    }
    let stage = move |inputs: Vec<Tensor>| -> Result<Call> {
        let recording = RefCell::new(inputs[0].device().capture(|| chain(&inputs[0], &inputs[1]))?);
        Ok(Box::new(move || recording.borrow_mut().replay()?.copy()))
    };
    Workload { name: eager.name, make: Box::new(move || Ok(Problem { stage: Box::new(stage), ..(eager.make)()? })) }
}

pub fn workloads(small: bool) -> Vec<Workload> {
    let (side, images @ [_, channels, height, width], cube, factors) =
        if small { (96, [2, 16, 12, 12], 20, 40) } else { (4096, [16, 64, 128, 128], 256, 512) };
    let (square, all, pixels, image_elements) = ([side; 2], side * side, height * width, images.iter().product());
    let (corner, keys) = (cube * 3 / 4, all / 16);
    let (exactly, across) = (Sum::exactly, move |at: usize| at % side * side + at / side);
    let function = |name, call: fn(&Tensor) -> Result<Tensor>, exact: fn(f64) -> f64| {
        of_one(name, &square, [all, 2 * all], call, move |x, at| [exact(x[at])].into_iter().collect())
    };
    vec![
        of_one("copy/packed", &square, [all, 2 * all], Tensor::copy, move |x, at| exactly(x[at])),
        of_one(
            "copy/transposed",
            &square,
            [all, 2 * all],
            |x| x.transpose(0, 1)?.contiguous(),
            move |x, at| exactly(x[across(at)]),
        ),
        of_one(
            "copy/nchw-to-nhwc",
            &images,
            [image_elements, 2 * image_elements],
            |x| x.permute([0, 2, 3, 1])?.contiguous(),
            move |x, at| {
                exactly(x[(at / channels / pixels * channels + at % channels) * pixels + at / channels % pixels])
            },
        ),
        of_one("reshape/view", &square, [all, 0], |x| x.reshape(-1), move |x, at| exactly(x[at])),
        of_one(
            "reshape/copy",
            &square,
            [all, 2 * all],
            |x| x.transpose(0, 1)?.reshape(-1),
            move |x, at| exactly(x[across(at)]),
        ),
        of_pair(
            "add/packed",
            [square.into(), square.into()],
            [all, 3 * all],
            |x, y| x.add(y),
            move |x, y, at| exactly((x[at] as f32 + y[at] as f32).into()),
        ),
        of_one(
            "add/transposed",
            &square,
            [all, 3 * all],
            |x| x.add(x.transpose(0, 1)?),
            move |x, at| exactly((x[at] as f32 + x[across(at)] as f32).into()),
        ),
        of_one(
            "sum/rows",
            &square,
            [side, all + side],
            |x| x.sum(1, false),
            move |x, row| x[row * side..][..side].iter().copied().collect(),
        ),
        of_one(
            "sum/columns",
            &square,
            [side, all + side],
            |x| x.sum(0, false),
            move |x, column| x[column..].iter().step_by(side).copied().collect(),
        ),
        of_one(
            "sum/packed-prefix",
            &[cube; 3],
            [1, corner.pow(3)],
            move |x| x.view(-1)?.narrow(0, 0, corner.pow(3))?.view([corner; 3])?.sum((), false),
            move |x, _| x[..corner.pow(3)].iter().copied().collect(),
        ),
        of_one(
            "sum/strided-corner",
            &[cube; 3],
            [1, corner.pow(3)],
            move |x| x.narrow(0, 0, corner)?.narrow(1, 0, corner)?.narrow(2, 0, corner)?.sum((), false),
            move |x, _| {
                let rows = x.chunks(cube * cube).take(corner).flat_map(|plane| plane.chunks(cube).take(corner));
                rows.flat_map(|row| &row[..corner]).copied().collect()
            },
        ),
        of_pair(
            "matmul",
            [vec![factors; 2], vec![factors; 2]],
            [factors.pow(2), 3 * factors.pow(2)],
            |x, y| x.matmul(y),
            move |x, y, at| {
                (0..factors).map(|k| x[at / factors * factors + k] * y[k * factors + at % factors]).collect()
            },
        ),
        function("exp", Tensor::exp, f64::exp),
        function("tanh", Tensor::tanh, f64::tanh),
        softmax("softmax/512", [side * 3 / 2, side / 8], false),
        softmax("softmax/200", [side / 2, side / 20 - side / 1000], false),
        softmax("softmax/512-log", [side * 3 / 2, side / 8], true),
        softmax("softmax/2048", [side, side / 2], false),
        Workload::new("cumsum", move || {
            let (x, xs) = Inputs::new()?.floats(keys, DType::F32)?;
            let step = |sum: &mut Sum, x: f64| {
                *sum = Sum { value: sum.value + x, magnitude: sum.magnitude + x.abs() };
                Some(*sum)
            };
            let sums: Vec<_> = xs.into_iter().scan(Sum::default(), step).collect();
            Ok(Problem {
                inputs: vec![("x".into(), x)],
                stage: Box::new(|inputs| Ok(Box::new(move || inputs[0].cumsum(0)))),
                is_first: false,
                bytes: 2 * keys * size_of::<f32>(),
                results: keys,
                expected: Box::new(move |at| sums[at]),
            })
        }),
        random("rand", all / 4, false),
        random("randn", all / 4, true),
        Workload::new("sort", move || {
            let (x, mut sorted) = Inputs::new()?.floats(keys, DType::F32)?;
            sorted.sort_by(f64::total_cmp);
            Ok(Problem {
                inputs: vec![("x".into(), x)],
                stage: Box::new(|inputs| Ok(Box::new(move || Ok(inputs[0].sort(0, false)?.0)))),
                is_first: false,
                bytes: keys * (2 * size_of::<f32>() + size_of::<i64>()),
                results: keys,
                expected: Box::new(move |at| exactly(sorted[at])),
            })
        }),
        tiny_ops::<1>("1000-tiny-ops", false),
        tiny_ops::<1>("1000-tiny-ops/replayed", true),
        tiny_ops::<2>("1000-tiny-ops/replayed-unfused", true),
    ]
}
