//! Tests the tape: the order of its sums, its protection against writes, users' own functions and recomputation. The conformance
//! suite `gradients` has each op's rule.

pub mod memory;

use lockstride::{
    Backend, DType, Device, ErrorKind, Generator, Reduce, Result, Scalar, Tensor,
    autograd::{
        self, BackwardOptions, ExprLike, GradcheckOptions, SparseVar, TensorLike, Var, gradcheck, recompute,
        recompute_with,
    },
    kernel::Kernel,
    nn::{self, AttentionOptions},
};

use crate::{Outcome, support::vector};

crate::tests![
    one_function_runs_on_both,
    fusing_changes_no_bit,
    uses_are_added_from_last_to_first,
    a_write_is_an_error_that_names_both_calls,
    a_function_of_ones_own,
    recomputing_changes_no_bit,
    a_gradient_crosses_devices,
];

pub const ON_THE_CPU: &[crate::Test] = &[
    ("api::gradients::threads_change_no_bit", threads_change_no_bit),
    ("api::gradients::a_million_ops_need_no_stack", a_million_ops_need_no_stack),
    ("api::gradients::each_gradient_has_its_own_storage", each_gradient_has_its_own_storage),
    ("api::gradients::a_scalar_is_read_once", a_scalar_is_read_once),
    ("api::gradients::ties_that_differ_from_pytorchs", ties_that_differ_from_pytorchs),
    ("api::gradients::attention_over_several_blocks", attention_over_several_blocks),
    ("api::gradients::empty_and_scalar_operands", empty_and_scalar_operands),
    ("api::gradients::a_bound_is_rounded_as_in_the_op", a_bound_is_rounded_as_in_the_op),
    ("api::gradients::gradients_accumulate", gradients_accumulate),
    ("api::gradients::one_index_has_the_gradient_of_its_elements", one_index_has_the_gradient_of_its_elements),
    ("api::gradients::refusals", refusals),
];

fn random(shape: &[usize], seed: u64, device: &Device) -> Result<Var> {
    Var::new(
        Tensor::randn(shape, DType::F32, &mut Generator::new(seed), &Device::new(Backend::Cpu)?)?.to_device(device)?,
    )
}

/// The bits of the gradients of `loss`.
fn bits(loss: Var, variables: &[&Var]) -> Result<Vec<Vec<u32>>> {
    let gradients = loss.backward()?;
    let of = |variable: &&Var| Ok(gradients.get(variable).unwrap().to_vec()?.into_iter().map(f32::to_bits).collect());
    variables.iter().map(of).collect()
}

fn gradient(loss: Var, variable: &Var) -> Result<Vec<f32>> {
    loss.backward()?.get(variable).unwrap().to_vec()
}

fn block<T: TensorLike>(x: &T, weight: &T, generator: &mut Generator) -> Result<T> {
    let hidden = nn::linear(&nn::layer_norm(x, 5, None, None, 1e-5)?, weight, None)?;
    (nn::dropout(&hidden, 0.25, generator)?.expr().tanh() * 0.5 + x).eval()
}

fn one_function_runs_on_both(device: &Device) -> Outcome {
    let run = |device: &Device| {
        let (x, weight) = (random(&[3, 5], 1, device)?, random(&[5, 5], 2, device)?);
        let tracked = block(&x, &weight, &mut Generator::new(3))?;
        assert_eq!(block(x.value(), weight.value(), &mut Generator::new(3))?.digest()?, tracked.digest()?);
        assert!(
            tracked.requires_grad() && !block(&x.detach(), &weight.detach(), &mut Generator::new(3))?.requires_grad()
        );
        bits(tracked.square()?.sum((), false)?, &[&x, &weight])
    };
    assert_eq!(run(device)?, run(&Device::new(Backend::Cpu)?)?);
    Ok(())
}

fn fusing_changes_no_bit(device: &Device) -> Outcome {
    let (x, y) = (random(&[3, 5], 1, device)?, random(&[5], 2, device)?);
    // The longer chain is too large to be computed again by each rule.
    for rounds in [1, 9] {
        let (mut eager, mut lazy) = (x.clone(), x.expr());
        for _ in 0..rounds {
            eager = eager.mul(y.mul(0.3)?)?.add(&x)?.mul(&eager)?.tanh()?;
            lazy = ((&lazy * (&y * 0.3) + &x) * &lazy).tanh();
        }
        assert_eq!(bits(lazy.mean((), false)?, &[&x, &y])?, bits(eager.mean((), false)?, &[&x, &y])?);
    }
    Ok(())
}

/// Three uses of `x` whose sum depends on its order.
fn uses(x: &Var) -> [impl Fn() -> Result<Var> + Send; 3] {
    [1.0, 1e8, -1e8].map(|factor| move || x.mul(factor))
}

fn uses_are_added_from_last_to_first(device: &Device) -> Outcome {
    let x = Var::new(vector(&[1f32], device)?)?;
    let [small, large, opposite] = uses(&x);
    assert_eq!(gradient((small()? + large()? + opposite()?).eval()?, &x)?, [1.]);
    assert_eq!(gradient((large()? + opposite()? + small()?).eval()?, &x)?, [0.]);
    Ok(())
}

fn threads_change_no_bit(device: &Device) -> Outcome {
    let x = Var::new(vector(&[1f32], device)?)?;
    for order in [[0, 1, 2], [2, 1, 0], [1, 0, 2]] {
        let mut made = [const { None }; 3];
        for at in order {
            made[at] = Some(std::thread::scope(|scope| scope.spawn(|| uses(&x)[at]()).join()).unwrap()?);
        }
        let [small, large, opposite] = made.map(Option::unwrap);
        assert_eq!(gradient((small + large + opposite).eval()?, &x)?, [1.]);
    }
    Ok(())
}

fn a_write_is_an_error_that_names_both_calls(device: &Device) -> Outcome {
    let (x, factor, term) = (random(&[3], 1, device)?, vector(&[2f32, 3., 4.], device)?, vector(&[0f32; 3], device)?);
    let (product, read_at) = (x.mul(&factor)?, line!());
    let loss = product.add(&term)?.sum((), false)?;
    // An addition needs neither of its operands.
    term.fill_(1)?;
    product.value().fill_(0)?;
    let kept = loss.backward_with(BackwardOptions::new().retain_graph(true))?;
    assert_eq!(kept.get(&x).unwrap().to_vec::<f32>()?, [2., 3., 4.]);

    let ((), written_at) = (factor.narrow(0, 1, 1)?.sub_(1)?, line!());
    let error = loss.backward().unwrap_err();
    let names = |op, line| error.to_string().contains(&format!("`{op}` at {}:{line}:", file!()));
    assert!(error.kind() == ErrorKind::Gradient && names("mul", read_at) && names("sub_", written_at), "{error}");

    // An upload and a replay are writes too, and the refused pass has left the rest of the tape whole.
    let mut recording = device.capture(|| term.fill_(2))?;
    for (name, write) in [("copy_from_slice", None), ("replay", Some(&mut recording))] {
        let early = x.square()?.sum((), false)?;
        let loss = early.mul(&term)?.sum((), false)?;
        write.map_or_else(|| term.copy_from_slice(&[1f32; 3]), |recording| recording.replay().copied())?;
        assert!(loss.backward().unwrap_err().to_string().contains(&format!("`{name}` at")));
        assert_eq!(gradient(early, &x)?, x.value().mul(2)?.to_vec::<f32>()?);
    }
    Ok(())
}

/// Gets the right gradients, and that of the result.
type Backward = fn([Tensor; 2], &Tensor) -> Result<Vec<Option<Tensor>>>;

fn a_function_of_ones_own(device: &Device) -> Outcome {
    let builder =
        Kernel::builder("times").input("a", DType::F64, 1).input("b", DType::F64, 1).output("c", DType::F64, 1);
    let builder = builder.wgsl("c_set(id.x, exact_mul_f64(a_get(id.x), b_get(id.x)));").cpu(|work| {
        let (a, b, c) = (work.input::<f64, 1>("a")?, work.input::<f64, 1>("b")?, work.output::<f64, 1>("c")?);
        work.ids().for_each(|[i, _, _]| c.set([i], a.get([i]) * b.get([i])));
        Ok(())
    });
    // SAFETY: it uses the accessors alone, and each thread writes its own element.
    let kernel = unsafe { builder.cuda("c.set(id.x, a.get(id.x) * b.get(id.x));") }.build()?;
    let times = move |a: &Tensor, b: &Tensor| {
        let c = a.zeros_like()?;
        kernel.launch(a.numel(), &[a, b, &c]).map(|()| c)
    };
    let with = |backward: Backward| {
        let function = |x: &[Var]| {
            let (values, inner) = ([x[0].value(), x[1].value()], times.clone());
            autograd::custom("times", &[&x[0], &x[1]], times(values[0], values[1])?, &values, move |g, saved| {
                backward([inner(g, &saved[1])?, inner(g, &saved[0])?], g)
            })
        };
        gradcheck(function, &[vector(&[0.5, -2.], device)?, vector(&[3., 7.], device)?], GradcheckOptions::new())
    };
    with(|[a, b], _| Ok(vec![Some(a), Some(b)]))?;
    for (outcome, kind, words) in [
        (with(|[a, b], _| Ok(vec![Some(b), Some(a)])), ErrorKind::Gradient, "element 0 of input 0"),
        (with(|[a, _], _| Ok(vec![Some(a), None])), ErrorKind::Gradient, "input 1"),
        (with(|[a, _], _| Ok(vec![Some(a)])), ErrorKind::Argument, "`times`"),
        (with(|[a, b], _| Ok(vec![Some(a), Some(b.sum((), false)?)])), ErrorKind::Shape, "input 1"),
        (with(|[a, b], _| Ok(vec![Some(a.to_dtype(DType::F32)?), Some(b)])), ErrorKind::DType, "input 0"),
        (with(|[a, b], g| g.fill_(0).map(|()| vec![Some(a), Some(b)])), ErrorKind::Gradient, "wrote to the gradient"),
    ] {
        let error = outcome.unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(words), "{error}");
    }
    Ok(())
}

fn recomputing_changes_no_bit(device: &Device) -> Outcome {
    let (x, weight) = (random(&[3, 5], 1, device)?, random(&[5, 5], 2, device)?);
    let loss = |recomputes: bool, generator: &mut Generator| {
        let mut hidden = x.clone();
        for _ in 0..3 {
            let (input, weight) = (hidden, weight.clone());
            let layer = move |generator: &mut Generator| block(&input, &weight, generator);
            hidden = if recomputes { recompute_with(generator, layer) } else { layer(generator) }?;
        }
        (hidden * &x).sum((), false)
    };
    let mut generators = [Generator::new(3), Generator::new(3)];
    let want = bits(loss(false, &mut generators[0])?, &[&x, &weight])?;
    assert_eq!(bits(loss(true, &mut generators[1])?, &[&x, &weight])?, want);
    assert_eq!(generators[0], generators[1]);

    // A replay draws new numbers, and draws them again for its backward pass.
    let step = |generator: &mut Generator| Ok(loss(true, generator)?.backward()?.get(&x).unwrap().alias());
    let mut recording = device.capture_with(&mut generators[1], step)?;
    let eager = step(&mut generators[1].clone())?;
    assert_eq!(recording.replay_with(&mut generators[1])?.digest()?, eager.digest()?);

    // No rule saves the term, but the second run would read it.
    let term = vector(&[1f32; 5], device)?;
    let (input, own) = (x.clone(), term.alias());
    let loss = recompute(move || input.add(&own)?.tanh()?.sum((), false))?;
    term.fill_(2)?;
    let error = loss.backward().unwrap_err().to_string();
    assert!(error.contains("`recompute` at") && error.contains("`fill_` at"), "{error}");

    // So it would a number that it takes from a read, and a scalar.
    for changes_the_scalar in [false, true] {
        let (term, factor) = (vector(&[1f32], device)?, Scalar::new(2.0));
        let (input, own, same) = (x.clone(), term.alias(), factor.clone());
        let loss = recompute(move || (&input * &same + own.item::<f32>()?).square().sum((), false))?;
        if changes_the_scalar { factor.set(5.0) } else { term.fill_(5) }?;
        assert_eq!(loss.backward().unwrap_err().kind(), ErrorKind::Gradient);
    }
    Ok(())
}

fn a_gradient_crosses_devices(device: &Device) -> Outcome {
    let x = Var::new(vector(&[1f32, 2.], &Device::new(Backend::Cpu)?)?)?;
    let gradients = x.to_device(device)?.square()?.sum((), false)?.backward()?;
    assert_eq!(
        (gradients.get(&x).unwrap().device(), gradients.get(&x).unwrap().to_vec::<f32>()?),
        (x.device(), vec![2., 4.])
    );
    Ok(())
}

fn a_million_ops_need_no_stack(device: &Device) -> Outcome {
    let x = Var::new(vector(&[1f32], device)?)?;
    let chain = |count, op: &dyn Fn(Var) -> Result<Var>| (0..count).try_fold(x.clone(), |last, _| op(last));
    let work = || {
        drop(chain(1_000_000, &|last| last.view(1))?);
        drop(chain(20_000, &|last| recompute(move || last.square()))?);
        assert_eq!(gradient(chain(100_000, &|last| last.mul(1))?, &x)?, [1.]);
        assert_eq!(gradient(chain(20_000, &|last| nn::dropout(&last, 0.0, &mut Generator::new(0)))?, &x)?, [1.]);
        assert_eq!(gradient((0..20_000).fold(x.expr(), |last, _| last * &x).eval()?, &x)?, [20_001.]);
        Result::<_>::Ok(())
    };
    Ok(std::thread::scope(|scope| {
        std::thread::Builder::new().stack_size(256 << 10).spawn_scoped(scope, work).unwrap().join()
    })
    .unwrap()?)
}

fn each_gradient_has_its_own_storage(device: &Device) -> Outcome {
    let [x, y, unused] = [1, 2, 3].map(|seed| random(&[3, 5], seed, device).unwrap());
    let (sum, seed) = (x.add(&y)?, Tensor::ones((), DType::F32, device)?.expand([5, 3])?);
    let (result, dropped) = (sum.t()?, x.exp()?);
    sum.retain_grad();
    let gradients = result.backward_with(BackwardOptions::new().gradient(&seed))?;
    for variable in [&x, &y, &sum] {
        let gradient = gradients.get(variable).unwrap();
        assert_eq!((gradient.strides(), gradient.to_vec::<f32>()?), (&[5, 1][..], vec![1.; 15]));
        gradient.fill_(7)?;
    }
    assert_eq!(seed.to_vec::<f32>()?, [1.; 15]);
    assert!([&unused, &result, &dropped, &x.detach()].iter().all(|variable| gradients.get(variable).is_none()));
    Ok(())
}

fn a_scalar_is_read_once(device: &Device) -> Outcome {
    let (x, factor) = (Var::new(vector(&[1f32], device)?)?, Scalar::new(2.0));
    let loss = x.mul(&factor)?;
    factor.set(3.0)?;
    assert_eq!(gradient(loss, &x)?, [2.]);
    let mut recording = device.capture(|| Ok(x.mul(&factor)?.backward()?.get(&x).unwrap().alias()))?;
    factor.set(4.0)?;
    assert_eq!(recording.replay()?.to_vec::<f32>()?, [4.]);
    Ok(())
}

fn ties_that_differ_from_pytorchs(device: &Device) -> Outcome {
    let (zeros, index) = (Var::new(vector(&[0f32; 2], device)?)?, vector(&[0, 0], device)?);
    let source = Var::new(vector(&[0f32, -1.], device)?)?;
    assert_eq!(gradient(zeros.scatter(0, &index, &source)?.sum((), false)?, &source)?, [0., 1.]);
    let gradients = zeros.scatter_reduce(0, &index, &source, Reduce::Amax, false)?.sum((), false)?.backward()?;
    assert_eq!([&zeros, &source].map(|x| gradients.get(x).unwrap().to_vec::<f32>().unwrap()), [[0., 1.], [1., 0.]]);

    // These two are PyTorch's.
    let row = SparseVar::new(vector(&[1f32, 1.], device)?.view([1, 2])?.to_sparse()?)?;
    assert_eq!(gradient(row.matmul_reduce(&zeros, Reduce::Amax)?, &zeros)?, [1., 0.]);
    assert_eq!(row.amax(1, false)?.backward()?.get_sparse(&row)?.unwrap().values()?.to_vec::<f32>()?, [0.5, 0.5]);
    Ok(())
}

fn attention_over_several_blocks(device: &Device) -> Outcome {
    let [query, key, value] = [1, 2, 3].map(|seed| random(&[2, 300, 3], seed, device).unwrap());
    let scores = query.matmul(key.transpose(1, 2)?)?.expr() / 3f64.sqrt();
    let is_later = Tensor::ones([300, 300], DType::Bool, device)?.triu(1)?;
    let plain = scores.eval()?.masked_fill(is_later, f64::NEG_INFINITY)?.softmax(-1)?.matmul(&value)?;
    let blocked = nn::scaled_dot_product_attention(&query, &key, &value, AttentionOptions::new().causal(0))?;
    let [want, got] = [plain, blocked].map(|out| out.square().unwrap().sum((), false).unwrap().backward().unwrap());
    for input in [&query, &key, &value] {
        let error = (want.get(input).unwrap() - got.get(input).unwrap()).abs().amax((), false)?.item::<f32>()?;
        assert!(error < 1e-4, "{error}");
    }

    // Padding changes no bit of a gradient either, and gets none.
    let of_keys = |first: usize, pad: usize| {
        let [q, k, v] = [&query, &key, &value].map(|x| x.narrow(1, first, 300 - first).unwrap());
        let ranges = [pad..300 - first, pad..300 - first];
        let out = nn::scaled_dot_product_attention(&q, &k, &v, AttentionOptions::new().causal(0).key_ranges(&ranges))?;
        bits(out.square()?.sum((), false)?, &[&query, &key, &value])
    };
    assert_eq!(of_keys(0, 7)?, of_keys(7, 0)?);
    Ok(())
}

fn empty_and_scalar_operands(device: &Device) -> Outcome {
    type Op<'a> = &'a dyn Fn(&Var) -> Result<Var>;
    let (zero, none) = (Tensor::zeros((), DType::I64, device)?, Tensor::zeros(0, DType::I64, device)?);
    let on_any: &[Op<'_>] = &[
        &|x| x.softmax(0)?.cumprod(0)?.cumsum(-1)?.log_softmax(0),
        &|x| x.prod((), true)?.add(x.logsumexp((), false)?.exp()?),
        &|x| x.sort(0, true)?.0.flip(())?.roll(1, ())?.transpose(0, -1),
        &|x| Var::stack(&[x, x], 0)?.repeat([1, 2, 1])?.diff(5, 1),
        &|x| x.as_strided(x.numel(), 1, 0)?.to_sparse()?.map_values(|x| x.exp())?.to_dense(),
        &|x| x.masked_select(&x.value().gt(0)?)?.index_select(0, &none),
    ];
    let on_a_scalar: &[Op<'_>] = &[
        &|x| x.index_select(0, &zero)?.gather(0, &zero)?.amax((), false)?.norm(2, (), false),
        &|x| x.scatter(0, &zero, x.exp()?)?.scatter_reduce(0, &zero.view(1)?, x, Reduce::Prod, true),
        &|x| x.index_add(0, &zero, &x.view(1)?)?.view(1)?.index_reduce(0, &zero, x, Reduce::Mean, false),
    ];
    let on_nothing: &[Op<'_>] = &[
        &|x| x.matmul(x.t()?)?.add(x.t()?.matmul(x)?.sum((), false)?),
        &|x| nn::linear(x, x, None)?.mean(1, false),
        &|x| nn::layer_norm(x, 3, None, None, 1e-5)?.to_sparse()?.softmax(1)?.matmul(&x.t()?),
        &|x| nn::cross_entropy(x, &none, nn::CrossEntropyOptions::new().reduction(nn::LossReduction::Sum)),
        &|x| nn::scaled_dot_product_attention(x, x, x, AttentionOptions::new()),
        &|x| nn::avg_pool1d(&nn::max_pool1d(&x.unsqueeze(1)?, 2, Default::default())?, 1, Default::default()),
        &|x| x.to_sparse()?.sparse_matmul(&x.t()?.to_sparse()?)?.matmul_reduce(x, Reduce::Amax),
    ];
    for (shape, ops) in [(&[][..], on_a_scalar), (&[0, 3], on_nothing)] {
        let x = Tensor::full(shape, 0.7f64, device)?;
        for (at, op) in on_any.iter().chain(ops).enumerate() {
            let loss = |x: &[Var]| op(&x[0])?.sum((), false);
            gradcheck(loss, &[&x], GradcheckOptions::new()).map_err(|why| format!("op {at} on {shape:?}: {why}"))?;
        }
    }
    Ok(())
}

fn a_bound_is_rounded_as_in_the_op(device: &Device) -> Outcome {
    let x = Var::new(vector(&[0.1f32, 0.3], device)?.to_dtype(DType::F16)?)?;
    let of = |result: Var| result.sum((), false)?.backward()?.get(&x).unwrap().to_dtype(DType::F32)?.to_vec::<f32>();
    assert_eq!(of(x.clamp(0.1, 0.3)?)?, [1., 1.]);
    assert_eq!(of(x.clamp(-1e9, 1e9)?.maximum(0.1)?)?, [0.5, 1.]);
    // A loss may be scaled by more than f16 can hold.
    assert_eq!(of(x.mul(65_536)?.mul(0.25)?)?, [16_384.; 2]);
    Ok(())
}

fn gradients_accumulate(device: &Device) -> Outcome {
    let [x, y] = [2f32, 3.].map(|value| Var::new(vector(&[value], device).unwrap()).unwrap());
    let mut gradients = x.square()?.backward()?;
    gradients.accumulate(x.mul(&y)?.backward()?)?;
    assert_eq!([&x, &y].map(|variable| gradients.get(variable).unwrap().item::<f32>().unwrap()), [7., 2.]);
    Ok(())
}

/// A second index that selects every element of a dimension of size 1 changes the rule, and must not change a bit.
fn one_index_has_the_gradient_of_its_elements(device: &Device) -> Outcome {
    let (x, zero) = (random(&[2, 3, 1, 4], 1, device)?, Tensor::zeros((), DType::I64, device)?);
    for shape in [&[][..], &[0], &[700], &[5, 60]] {
        let index = Tensor::randint(-3, 3, shape, DType::I32, &mut Generator::new(2), device)?;
        let [alone, paired] = [x.index(&[None, Some(&index)])?, x.index(&[None, Some(&index), Some(&zero)])?];
        index.fill_(0)?;
        let weights = random(&[alone.numel()], 3, device)?.detach();
        let loss = |taken: Var| taken.reshape(-1)?.dot(&weights);
        assert_eq!(bits(loss(alone)?, &[&x])?, bits(loss(paired)?, &[&x])?, "{shape:?}");
    }
    Ok(())
}

fn refusals(device: &Device) -> Outcome {
    let x = random(&[3], 1, device)?;
    let (used, with) =
        (x.exp()?, |gradient: &Tensor| x.backward_with(BackwardOptions::new().gradient(gradient)).map(drop));
    drop(used.sum((), false)?.backward()?);
    let calls = std::sync::atomic::AtomicUsize::new(0);
    let input = x.clone();
    let changing = recompute(move || match calls.fetch_add(1, std::sync::atomic::Ordering::Relaxed) {
        0 => input.exp()?.sum((), false),
        _ => input.sum((), false),
    })?;
    for (outcome, kind, words) in [
        (Var::new(vector(&[1], device)?).map(drop), ErrorKind::DType, "only floats"),
        (x.backward().map(drop), ErrorKind::Shape, "one element"),
        (x.floor()?.sum((), false)?.backward().map(drop), ErrorKind::Gradient, "constant"),
        (used.mean((), false)?.backward().map(drop), ErrorKind::Gradient, "used up the tape of `exp`"),
        (changing.backward().map(drop), ErrorKind::Gradient, "other calls"),
        (with(&vector(&[1f32], device)?), ErrorKind::Shape, "[1]"),
        (with(&vector(&[1f64; 3], device)?), ErrorKind::DType, "f64"),
        (gradcheck(|x| x[0].exp(), &[x.value()], GradcheckOptions::new()), ErrorKind::DType, "need f64"),
        (x.add(x.narrow(0, 0, 2)?).map(drop), ErrorKind::Shape, "add: "),
        (x.bmm(&x).map(drop), ErrorKind::Shape, "bmm: "),
    ] {
        let error = outcome.unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(words), "{error}");
    }
    Ok(())
}
