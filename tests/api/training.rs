//! Tests optimisers, clipping, initialisers and checkpoints.

use lockstride::{
    Backend, DType, Device, ErrorKind, Generator, Result, Tensor,
    autograd::Var,
    io, nn,
    profile::{self, Kind},
    train::{Adam, Checkpoint, Init, Optimizer, Parameters, Sgd, clip_grad_norm, clip_grad_value},
};

use crate::{Outcome, support::vector};

crate::tests![optimisers_follow_their_formulas, a_step_replays_and_resumes_with_its_bits];

pub const ON_THE_CPU: &[crate::Test] = &[
    ("api::training::optimisers_agree_with_pytorch", optimisers_agree_with_pytorch),
    ("api::training::clipping", clipping),
    ("api::training::initialisers", initialisers),
    ("api::training::a_checkpoint_of_format_1_loads", a_checkpoint_of_format_1_loads),
    ("api::training::a_refused_checkpoint_changes_nothing", a_refused_checkpoint_changes_nothing),
    ("api::training::refusals", refusals),
];

type Make = fn(&Parameters) -> Result<Optimizer>;

const OPTIMISERS: [Make; 5] = [
    |all| Optimizer::sgd(all, Sgd::new(0.1).weight_decay(0.2)),
    |all| Optimizer::sgd(all, Sgd::new(0.1).weight_decay(0.2).momentum(0.9)),
    |all| Optimizer::sgd(all, Sgd::new(0.1).weight_decay(0.2).momentum(0.9).nesterov(true)),
    |all| Optimizer::adam(all, Adam::new(0.1).weight_decay(0.2)),
    |all| Optimizer::adamw(all, Adam::new(0.1).weight_decay(0.2)),
];

fn one(tensor: Tensor) -> Result<(Parameters, Var)> {
    let mut parameters = Parameters::new();
    parameters.insert("w", tensor).map(|weight| (parameters, weight))
}

/// The weights after three steps on the sum of their squares.
fn trained(make: Make, start: Tensor) -> Result<Tensor> {
    let (parameters, weight) = one(start)?;
    let optimizer = make(&parameters)?;
    (0..3).try_for_each(|_| optimizer.step(&weight.square()?.sum((), false)?.backward()?))?;
    Ok(weight.value().alias())
}

/// Those steps on one weight, as `docs/gradients.md` words them.
fn by_the_formulas(which: usize, mut p: f32) -> f32 {
    let (mut m, mut v, mut biases) = (0f32, 0f32, [0f64; 2]);
    for _ in 0..3 {
        let g = if which == 4 { 2. * p } else { 2. * p + 0.2 * p };
        if which < 3 {
            m = 0.9 * m + g;
            p -= 0.1 * [g, m, g + 0.9 * m][which];
            continue;
        }
        p *= if which == 4 { 1. - 0.1 * 0.2 } else { 1. };
        let rests = [1. - 0.9f64, 1. - 0.999];
        biases = [biases[0] * 0.9 + rests[0], biases[1] * 0.999 + rests[1]];
        (m, v) = (0.9 * m + rests[0] as f32 * g, 0.999 * v + rests[1] as f32 * g * g);
        p -= 0.1 * (1. / biases[0]) as f32 * (m / (v.sqrt() * (1. / biases[1].sqrt()) as f32 + 1e-8));
    }
    p
}

fn optimisers_follow_their_formulas(device: &Device) -> Outcome {
    let start = Vec::from_iter((0..131).map(|at| (at as f32 - 60.) / 7.).chain([1e-22, 1e-40]));
    for (which, make) in OPTIMISERS.into_iter().enumerate() {
        let want = Vec::from_iter(start.iter().map(|&p| by_the_formulas(which, p)));
        crate::support::assert_same_bits(&trained(make, vector(&start, device)?)?.to_vec()?, &want, which);
    }
    for dtype in [DType::BF16, DType::F64] {
        let on = |device| trained(OPTIMISERS[4], vector(&start, device)?.to_dtype(dtype)?)?.digest();
        assert_eq!(on(device)?, on(&Device::new(Backend::Cpu)?)?);
    }
    Ok(())
}

fn optimisers_agree_with_pytorch(device: &Device) -> Outcome {
    // From `torch.optim` 2.13, for a weight of 1.5 in f64.
    let recorded = [0.7118279999999999, -0.018792, -0.2560011480000001, 1.200902870424712, 1.119020360071956];
    for (make, want) in OPTIMISERS.into_iter().zip(recorded) {
        let got = trained(make, vector(&[1.5f64], device)?)?.item::<f64>()?;
        assert!((got - want).abs() < 1e-14, "{got}, not {want}");
    }

    // A learned mask may hold -∞, which gets a gradient of 0.
    let defaults: [Make; 3] =
        [|all| Optimizer::sgd(all, Sgd::new(0.1)), |all| Optimizer::adam(all, Adam::new(0.1)), OPTIMISERS[4]];
    for make in defaults {
        let (parameters, mask) = one(vector(&[f32::NEG_INFINITY], device)?)?;
        make(&parameters)?.step(&mask.exp()?.backward()?)?;
        assert_eq!(mask.item::<f32>()?, f32::NEG_INFINITY);
    }
    Ok(())
}

/// A small classifier, with its optimiser.
struct Run {
    parameters: Parameters,
    optimizer: Optimizer,
    tokens: Tensor,
}

impl Run {
    fn new(seed: u64, device: &Device) -> Result<Self> {
        let (mut parameters, mut generator) = (Parameters::new(), Generator::new(seed));
        for name in ["table", "head"] {
            _ = parameters.insert(name, Init::FanInUniform.tensor([3, 5], DType::F32, &mut generator, device)?)?;
        }
        Ok(Self { optimizer: OPTIMISERS[4](&parameters)?, parameters, tokens: vector(&[2i64, 0, 2, 1, 2], device)? })
    }

    fn step(&self, generator: &mut Generator) -> Result<()> {
        let x = nn::dropout(&nn::embedding(&self.tokens, self.parameters.get("table")?)?, 0.25, generator)?;
        let gradients =
            nn::cross_entropy(&nn::linear(&x, self.parameters.get("head")?, None)?, &self.tokens, Default::default())?
                .backward()?;
        clip_grad_norm(&self.parameters, &gradients, 0.1).and_then(|_| self.optimizer.step(&gradients))
    }

    fn checkpoint(&self) -> Checkpoint<'_> {
        Checkpoint::new(&self.parameters).optimizer(&self.optimizer)
    }
}

fn a_step_replays_and_resumes_with_its_bits(device: &Device) -> Outcome {
    let (cpu, folder) = (Device::new(Backend::Cpu)?, tempfile::tempdir()?);
    let (unbroken, mut generator) = (Run::new(1, &cpu)?, Generator::new(9));
    for rate in [0.1, 0.1, 0.03, 0.03] {
        unbroken.optimizer.set_learning_rate(rate).and_then(|()| unbroken.step(&mut generator))?;
    }

    let (run, mut generator, path) = (Run::new(1, device)?, Generator::new(9), folder.path().join("run"));
    let mut recording = device.capture_with(&mut generator, |generator| run.step(generator))?;
    recording.replay_with(&mut generator)?;
    run.optimizer.set_learning_rate(0.03)?;
    recording.replay_with(&mut generator)?;
    run.checkpoint().save(&path, &generator)?;

    for resumed in [Run::new(2, &cpu)?, Run::new(2, device)?] {
        resumed.step(&mut resumed.checkpoint().load(&path)?)?;
        assert_eq!((resumed.parameters.digest()?, resumed.optimizer.steps()?), (unbroken.parameters.digest()?, 4));
    }

    // A step takes one kernel for each parameter, and two for its count.
    let gradients = (run.parameters.get("table")? * run.parameters.get("head")?).sum((), false)?.backward()?;
    let ((), profile) = profile::record(|| run.optimizer.step(&gradients))?;
    let kernels = profile.entries().iter().filter(|entry| entry.kind == Kind::Kernel);
    assert_eq!(kernels.map(|entry| entry.count as usize).sum::<usize>(), 4, "{profile}");
    Ok(())
}

fn clipping(device: &Device) -> Outcome {
    let (mut parameters, first) = one(vector(&[3f32, -4.], device)?)?;
    let (second, unused) =
        (parameters.insert("v", vector(&[12f32], device)?)?, parameters.insert("u", vector(&[1f32], device)?)?);
    let gradients = (first.square()?.sum((), false)? + second.square()?).eval()?.backward()?;
    let values = || Tensor::cat(&[&first, &second].map(|x| gradients.get(x).unwrap()), 0)?.to_vec::<f32>();
    assert_eq!((clip_grad_norm(&parameters, &gradients, 27.)?.item::<f32>()?, values()?), (26., vec![6., -8., 24.]));
    let factor = 13. / (26f32 + 1e-6);
    assert_eq!(
        (clip_grad_norm(&parameters, &gradients, 13.)?.item::<f32>()?, values()?),
        (26., vec![6. * factor, -8. * factor, 24. * factor])
    );
    clip_grad_value(&parameters, &gradients, 3.5)?;
    assert_eq!(values()?, [6. * factor, -3.5, 3.5]);

    // Only a parameter that the optimiser has, and that has a gradient, moves.
    OPTIMISERS[4](&parameters.filter(|name, _| name != "v"))?.step(&gradients)?;
    assert_eq!([second.item::<f32>()?, unused.item()?], [12., 1.]);
    assert_ne!(first.to_vec::<f32>()?, [3., -4.]);
    Ok(())
}

fn initialisers(device: &Device) -> Outcome {
    // The fans are 600 and 1,200.
    let variances = [
        (Init::Uniform(3.), 3.),
        (Init::Normal(3.), 9.),
        (Init::XavierUniform, 2. / 1800.),
        (Init::XavierNormal, 2. / 1800.),
        (Init::KaimingUniform, 2. / 600.),
        (Init::KaimingNormal, 2. / 600.),
        (Init::FanInUniform, 1. / 1800.),
    ];
    for (init, variance) in variances {
        let squares = init.tensor([200, 100, 6], DType::F64, &mut Generator::new(1), device)?.square()?;
        let [mean, most] =
            [squares.mean((), false)?, squares.amax((), false)?].map(|x| x.item::<f64>().unwrap() / variance);
        assert!(
            (mean - 1.).abs() < 0.02 && (most <= 3.) == format!("{init:?}").contains("Uniform"),
            "{init:?}: {mean}, {most}"
        );
    }
    Ok(())
}

/// A checkpoint of one weight and Adam's state, with `edit` applied to its header.
fn written(edit: impl Fn(&str) -> String) -> Vec<u8> {
    let header = edit(
        r#"{"__metadata__": {"lockstride.checkpoint": "1", "numerics": "2", "seed": "18446744073709551615", "draws": "5",
            "optimizer.0": "adam betas=0.9,0.999 eps=1e-8 weight_decay=0.2", "optimizer.0.learning_rate": "0.25"},
        "optimizer.0.progress": {"dtype": "F64", "shape": [3], "data_offsets": [0, 24]},
        "w": {"dtype": "F64", "shape": [1], "data_offsets": [24, 32]},
        "optimizer.0.first.w": {"dtype": "F64", "shape": [1], "data_offsets": [32, 40]},
        "optimizer.0.second.w": {"dtype": "F64", "shape": [1], "data_offsets": [40, 48]}}"#,
    );
    let elements = [0.19, 0.002, 2., 1.5, 0.3, 0.04].map(f64::to_le_bytes).concat();
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &elements].concat()
}

fn a_checkpoint_of_format_1_loads(device: &Device) -> Outcome {
    let ((parameters, weight), folder) = (one(vector(&[0f64], device)?)?, tempfile::tempdir()?);
    let (optimizer, [old, new]) = (
        OPTIMISERS[3](&parameters)?,
        ["old", "new"].map(|name| folder.path().join(name).with_extension("safetensors")),
    );
    std::fs::write(&old, written(|header| header.into()))?;
    let checkpoint = Checkpoint::new(&parameters).optimizer(&optimizer);
    let generator = checkpoint.load(&old)?;
    assert_eq!(
        (&generator, weight.item::<f64>()?, optimizer.steps()?, optimizer.learning_rate()),
        (&Generator::resume(u64::MAX, 5), 1.5, 2, 0.25)
    );

    checkpoint.save(&new, &generator)?;
    let content = |path| {
        let arrays = io::load_all(path, device).unwrap().into_iter();
        std::collections::BTreeMap::from_iter(arrays.map(|(name, array)| (name, array.to_vec::<f64>().unwrap())))
    };
    assert_eq!(content(&new), content(&old));
    Ok(())
}

fn a_refused_checkpoint_changes_nothing(device: &Device) -> Outcome {
    let ((parameters, weight), folder) = (one(vector(&[0f64], device)?)?, tempfile::tempdir()?);
    let (optimizer, path) = (OPTIMISERS[3](&parameters)?, folder.path().join("run"));
    let with = |old: &str, new: &str| written(|header| header.replace(old, new));
    let whole = with("", "");
    for (bytes, kind, words) in [
        (with(r#"checkpoint": "1""#, r#"checkpoint": "2""#), ErrorKind::Unsupported, "format 2"),
        (with("lockstride.", ""), ErrorKind::Format, "no checkpoint"),
        (with(r#""5""#, r#""-5""#), ErrorKind::Format, "draws"),
        (with("0.25", "nan"), ErrorKind::Argument, "learning rate"),
        (with("adam ", "adamw "), ErrorKind::Argument, "adamw"),
        (with("second.w", "second.v"), ErrorKind::Argument, "no tensor \"optimizer.0.second.w\""),
        (with(r#"[1], "data_offsets": [40"#, r#"[], "data_offsets": [40"#), ErrorKind::Argument, "shape []"),
        (whole[..whole.len() - 1].into(), ErrorKind::Format, "promises"),
    ] {
        std::fs::write(&path, bytes)?;
        let error = Checkpoint::new(&parameters).optimizer(&optimizer).load(&path).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(words), "{error}");
        assert_eq!((weight.item::<f64>()?, optimizer.steps()?, optimizer.learning_rate()), (0., 0, 0.1));
    }
    std::fs::write(&path, &whole)?;
    assert!(Checkpoint::new(&parameters).tensor("w", weight.value()).save(&path, &Generator::new(0)).is_err());
    assert_eq!(std::fs::read(&path)?, whole);
    Ok(())
}

fn refusals(device: &Device) -> Outcome {
    let matrix = Tensor::ones([2, 2], DType::F32, device)?;
    let (mut all, _) = one(matrix.alias())?;
    let (of_another, optimizer) = (Var::new(vector(&[1f32], device)?)?.backward()?, OPTIMISERS[0](&all)?);
    for (outcome, kind, words) in [
        (all.insert("w", matrix.copy()?).map(drop), ErrorKind::Argument, "already"),
        (all.insert("v", matrix.copy()?.t()?).map(drop), ErrorKind::Argument, "contiguous"),
        (all.insert("v", matrix.select(0, 1)?).map(drop), ErrorKind::Overlap, "shares elements"),
        (all.insert("v", vector(&[1], device)?).map(drop), ErrorKind::DType, "floats"),
        (all.get("v").map(drop), ErrorKind::Argument, "no parameter \"v\""),
        (Optimizer::sgd(&Parameters::new(), Sgd::new(0.1)).map(drop), ErrorKind::Argument, "no parameter"),
        (Optimizer::sgd(&all, Sgd::new(-0.1)).map(drop), ErrorKind::Argument, "learning rate"),
        (Optimizer::sgd(&all, Sgd::new(0.1).nesterov(true)).map(drop), ErrorKind::Argument, "momentum"),
        (Optimizer::adam(&all, Adam::new(0.1).betas(0.9, 1.)).map(drop), ErrorKind::Argument, "betas"),
        (Optimizer::adamw(&all, Adam::new(0.1).eps(f64::NAN)).map(drop), ErrorKind::Argument, "eps"),
        (device.capture(|| OPTIMISERS[3](&all)).map(drop), ErrorKind::Capture, "before the capture"),
        (optimizer.step(&of_another), ErrorKind::Gradient, "none of the 1 parameters"),
        (clip_grad_value(&all, &of_another, -1.), ErrorKind::Argument, "bound"),
        (Init::KaimingNormal.tensor(3, DType::F32, &mut Generator::new(0), device).map(drop), ErrorKind::Shape, "[3]"),
    ] {
        let error = outcome.unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(words), "{error}");
    }
    Ok(())
}
