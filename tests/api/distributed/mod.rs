//! Sharded ops and their gradients have the bits of one device, at any cuts. The conformance matrix adds the dtypes and the layouts.

pub mod faults;
pub mod files;
pub mod traffic;

use lockstride::{
    Backend, DType, Device, Digest, Generator, MatmulOptions, Result, SparseTensor, Tensor,
    autograd::{BackwardOptions, SparseVar, Var},
    distributed::{Group, Sharded, ShardedSparse},
    nn::{self, CrossEntropyOptions, LossReduction},
    train::{Adam, Init, Optimizer, Parameters},
};

use crate::{Outcome, common::Random, support::Coo};

crate::tests![training_on_mixed_backends_has_the_weights_of_one_device];

pub const ON_THE_CPU: &[crate::Test] = crate::listed![
    sums_keep_their_order_at_any_cuts,
    dense_products_keep_their_order_at_any_cuts,
    a_large_product_goes_in_bands,
    dense_gradients_are_those_of_one_device,
    sparse_products_and_their_gradients,
    diagonals_and_their_gradients,
    entries_are_balanced_and_duplicates_keep_their_order,
    a_digest_is_that_of_the_whole,
    moving_copies_even_in_a_group_of_one,
];

fn on<T: Send>(members: usize, device: &Device, body: impl Fn(&Group) -> Result<T> + Sync) -> Result<Vec<T>> {
    Group::threads(&vec![device.clone(); members], body)
}

fn normal(shape: &[usize], seed: u64, device: &Device) -> Result<Tensor> {
    Tensor::randn(shape, DType::F32, &mut Generator::new(seed), device)
}

/// The ends of `members` ranges of `len`. They lie anywhere, or near a chunk's end, or at the previous one.
fn random_cuts(len: usize, members: usize, random: &mut Random) -> Vec<usize> {
    let mut cut = || {
        [random.below(len + 1), (random.below(len / 1024 + 1) * 1024 + random.below(3) * 64).min(len), len / 2]
            [random.below(3)]
    };
    let mut cuts = Vec::from_iter((1..members).map(|_| cut()).chain([0, len]));
    cuts.sort_unstable();
    cuts
}

fn cut(whole: &Tensor, dim: usize, cuts: &[usize], group: &Group) -> Result<Sharded> {
    Sharded::from_local(&whole.slice(dim, cuts[group.rank()], cuts[group.rank() + 1], 1)?, dim, group)
}

fn digests(tensors: &[Tensor]) -> Result<Vec<Digest>> {
    tensors.iter().map(Tensor::digest).collect()
}

fn sums_keep_their_order_at_any_cuts(device: &Device) -> Outcome {
    let random = &mut Random(1);
    for (len, members) in [(1, 3), (3, 5), (33, 2), (1024, 7), (1025, 3), (5000, 9), (40_000, 4), (1_100_000, 3)] {
        let (x, cuts) = (normal(&[len, 2], 1, device)?, random_cuts(len, members, random));
        let near_one = (&x * 0.001 + 1).eval()?;
        let want =
            [x.sum(0, false)?, x.sum((), true)?, x.var(0, 1, false)?, x.argmax(0, false)?, x.cumsum(0)?, x.cumsum(1)?];
        let want =
            [digests(&want)?, digests(&[near_one.prod(0, false)?, near_one.cumprod(0)?, x.t()?.sum((), false)?])?];
        let found = on(members, device, |group| {
            let (x, near_one) = (cut(&x, 0, &cuts, group)?, cut(&near_one, 0, &cuts, group)?);
            let (down, along) = (x.cumsum(0)?.to_whole()?, x.cumsum(1)?.to_whole()?);
            Ok([
                digests(&[x.sum(0, false)?, x.sum((), true)?, x.var(0, 1, false)?, x.argmax(0, false)?, down, along])?,
                digests(&[near_one.prod(0, false)?, near_one.cumprod(0)?.to_whole()?, x.t()?.sum((), false)?])?,
            ])
        })?;
        assert_eq!(found, vec![want; members], "{cuts:?}");
    }
    Ok(())
}

fn dense_products_keep_their_order_at_any_cuts(device: &Device) -> Outcome {
    let random = &mut Random(2);
    for (len, members) in [(0, 2), (2, 5), (65, 2), (4096, 8), (4097, 3), (9000, 12), (13_000, 5), (150_000, 3)] {
        let (x, y) = (normal(&[len, 3], 1, device)?, normal(&[len, 2], 2, device)?);
        let (cuts, other_cuts) = (random_cuts(len, members, random), random_cuts(len, members, random));
        for options in [MatmulOptions::new(), MatmulOptions::new().fused(true)] {
            let found = on(members, device, |group| {
                cut(&x, 0, &cuts, group)?.t()?.matmul_across_with(&cut(&y, 0, &other_cuts, group)?, options)?.digest()
            })?;
            assert_eq!(found, vec![x.t()?.matmul_with(&y, options)?.digest()?; members], "{cuts:?}");
        }
    }
    Ok(())
}

fn a_large_product_goes_in_bands(device: &Device) -> Outcome {
    let (x, y) = (normal(&[600, 128], 1, device)?, normal(&[128, 1000], 2, device)?);
    let found = on(2, device, |group| {
        Sharded::from_whole(&x, 0, group)?.matmul_across(&Sharded::from_whole(&y, 1, group)?)?.digest()
    })?;
    assert_eq!(found, [x.matmul(&y)?.digest()?; 2]);
    Ok(())
}

/// The digests of `out`, and of the gradients that `inputs` get from a random one of its own.
fn with_gradients(out: &Var, inputs: &[Var]) -> Result<Vec<Option<Digest>>> {
    let seed = normal(out.shape(), 9, out.device())?.to_dtype(out.dtype())?;
    let gradients = out.backward_with(BackwardOptions::new().gradient(&seed))?;
    [Some(out.value())]
        .into_iter()
        .chain(inputs.iter().map(|input| gradients.get(input)))
        .map(|x| x.map(Tensor::digest).transpose())
        .collect()
}

fn dense_gradients_are_those_of_one_device(device: &Device) -> Outcome {
    type Plain<'a> = &'a dyn Fn(&Var, &Var) -> Result<Var>;
    type InShards<'a> = &'a (dyn Fn(&Sharded<Var>, &Var) -> Result<Var> + Sync);
    let index = Tensor::randint(0, 40, 3000, DType::I64, &mut Generator::new(3), device)?;
    let (row, draw) = (|w: &Var| w.select(0, 0), || Generator::new(4));
    let programs: &[(Plain<'_>, InShards<'_>)] = &[
        (&|x, _| x.sum(0, false), &|x, _| x.sum(0, false)),
        (&|x, _| x.mean((), true), &|x, _| x.mean((), true)),
        (&|x, _| x.mul(0.01)?.add(1)?.prod(0, false), &|x, _| x.map(|x| x.mul(0.01)?.add(1))?.prod(0, false)),
        (&|x, _| x.amax(0, true), &|x, _| x.amax(0, true)),
        (&|x, _| x.clamp(-1, 1)?.amin((), false), &|x, _| x.map(|x| x.clamp(-1, 1))?.amin((), false)),
        (&|x, _| x.logsumexp(0, false), &|x, _| x.logsumexp(0, false)),
        (&|x, _| x.var(0, 1, false), &|x, _| x.var(0, 1, false)),
        (&|x, _| x.std((), 0, false), &|x, _| x.std((), 0, false)),
        (&|x, _| x.norm(2, 0, false), &|x, _| x.norm(2, 0, false)),
        (&|x, _| x.norm(f64::INFINITY, 0, false), &|x, _| x.norm(f64::INFINITY, 0, false)),
        (&|x, _| x.cumsum(0), &|x, _| x.cumsum(0)?.to_whole()),
        (&|x, _| x.cumsum(1), &|x, _| x.reshard(1)?.cumsum(1)?.to_whole()),
        (&|x, w| x.matmul(w), &|x, w| x.matmul(w)?.to_whole()),
        (&|x, w| x.matmul(row(w)?), &|x, w| x.matmul(&row(w)?)?.to_whole()),
        (&|x, w| x.t()?.matmul(x.matmul(w)?), &|x, w| x.t()?.matmul_across(&x.matmul(w)?)),
        (&|x, w| x.mul(row(w)?), &|x, w| x.zip(&row(w)?, |x, w| x.mul(w))?.to_whole()),
        (&|x, w| x.t()?.mul(row(w)?.unsqueeze(1)?), &|x, w| {
            x.t()?.reshard(0)?.zip(&row(w)?.unsqueeze(1)?, |x, w| x.mul(w))?.to_whole()
        }),
        (&|x, _| x.sub(x.mean(0, false)?), &|x, _| x.zip(&x.mean(0, false)?, |x, mean| x.sub(mean))?.to_whole()),
        (&|x, _| x.index_select(0, &index), &|x, _| {
            x.index_select(0, &Sharded::from_whole(&index, 0, x.group())?)?.to_whole()
        }),
        (&|x, _| nn::dropout(x, 0.3, &mut draw()), &|x, _| x.reshard(1)?.dropout(0.3, &mut draw())?.to_whole()),
    ];
    for dtype in [DType::F32, DType::F64] {
        let inputs = [
            Var::new(normal(&[4500, 3], 1, device)?.to_dtype(dtype)?)?,
            Var::new(normal(&[3, 3], 2, device)?.to_dtype(dtype)?)?,
        ];
        for (number, &(plain, sharded)) in programs.iter().enumerate() {
            let want = with_gradients(&plain(&inputs[0], &inputs[1])?, &inputs)?;
            for members in [1, 2, 5] {
                let found = on(members, device, |group| {
                    with_gradients(&sharded(&Sharded::from_whole(&inputs[0], 0, group)?, &inputs[1])?, &inputs)
                })?;
                assert_eq!(found, vec![want.clone(); members], "program {number} in {dtype}");
            }
        }
    }
    Ok(())
}

/// A matrix whose rows have entries within `reach` of the diagonal, so that most rows of a shard need no other shard.
fn banded(rows: usize, reach: usize, device: &Device) -> Result<SparseTensor> {
    let places = Tensor::arange(rows, DType::I64, device)?;
    (normal(&[rows, rows], 5, device)?.expr() * (places.unsqueeze(1)? - &places).abs().le(reach).to_dtype(DType::F32))
        .eval()?
        .to_sparse()
}

fn sparse_products_and_their_gradients(device: &Device) -> Outcome {
    let lengths = |row: usize| [0, 3, 17, 300][row % 4];
    let batch = Coo::<f32>::with_rows([3, 40, 400], &mut Random(3), lengths).upload(device)?;
    let (band, tiny) = (banded(300, 9, device)?, banded(2, 1, device)?);
    let bands = SparseTensor::stack(&[&band, &band.t()?], 0)?;
    let matrices = [
        batch.select(0, 1)?,
        batch.transpose(1, 2)?,
        batch,
        band.t()?,
        band,
        bands,
        tiny.with_values(0)?.to_dense()?.to_sparse()?,
        tiny,
    ];
    for whole in &matrices {
        let (rows, inner) = (whole.rank() - 2, whole.shape()[whole.rank() - 1]);
        for (shape, dim, members) in [vec![inner], vec![inner, 5], [&whole.shape()[..rows], &[inner, 2]].concat()]
            .iter()
            .flat_map(|shape| [(shape, 0, 3), (shape, rows, 2), (shape, rows, 5)])
        {
            let inputs = [Var::new(whole.values()?)?, Var::new(normal(shape, 6, device)?)?];
            let want =
                with_gradients(&SparseVar::constant(whole).with_values(&inputs[0])?.matmul(&inputs[1])?, &inputs)?;
            let found = on(members, device, |group| {
                let pattern = ShardedSparse::<Var>::constant(&ShardedSparse::from_whole(whole, 0, group)?);
                let a = || pattern.with_values(&Sharded::from_whole(&inputs[0], 0, group)?)?.t()?.t()?.reshard(dim);
                let products = [a()?.matmul(&inputs[1])?, a()?.matmul(&Sharded::from_whole(&inputs[1], 0, group)?)?];
                products.iter().map(|out| with_gradients(&out.to_whole()?, &inputs)).collect::<Result<Vec<_>>>()
            })?;
            assert_eq!(found, vec![vec![want; 2]; members], "{whole:?} × {shape:?} along {dim}");
        }
    }
    Ok(())
}

fn diagonals_and_their_gradients(device: &Device) -> Outcome {
    for shape in [&[9, 9][..], &[9, 4], &[2, 9], &[3, 5, 7]] {
        let whole = normal(shape, 1, device)?.relu()?.to_sparse()?;
        let values = [Var::new(whole.values()?)?];
        for (dim, offset) in (0..shape.len()).flat_map(|dim| [0, 2, -3, i64::MAX].map(|offset| (dim, offset))) {
            let want = SparseVar::constant(&whole).with_values(&values[0])?.diagonal(offset, -2, -1)?;
            let found = on(3, device, |group| {
                let pattern = ShardedSparse::<Var>::constant(&ShardedSparse::from_whole(&whole, 0, group)?);
                let a = pattern.with_values(&Sharded::from_whole(&values[0], 0, group)?)?.reshard(dim)?;
                with_gradients(&a.diagonal(offset)?.to_whole()?, &values)
            })?;
            assert_eq!(found, vec![with_gradients(&want, &values)?; 3], "{shape:?} along {dim}, at {offset}");
        }
    }
    Ok(())
}

fn entries_are_balanced_and_duplicates_keep_their_order(device: &Device) -> Outcome {
    // The low rows have most entries, and many duplicates.
    let places = Tensor::rand([2, 60_000], DType::F64, &mut Generator::new(1), device)?;
    let (indices, values) =
        ((places.expr().square() * 3000).to_dtype(DType::I64).eval()?, normal(&[60_000], 2, device)?);
    let whole = SparseTensor::from_coo(&indices, &values, [3000, 3000])?;
    assert!(whole.nnz() < 59_500);
    let found = on(4, device, |group| {
        let cuts = [0, 10, 10, 50_000, 60_000];
        let (indices, values) = (cut(&indices, 1, &cuts, group)?, cut(&values, 0, &cuts, group)?);
        let a = ShardedSparse::from_coo(indices.local(), values.local(), [3000, 3000], 0, group)?;
        for count in [a.local().nnz(), a.t()?.local().nnz()] {
            assert!(count.abs_diff(whole.nnz() / 4) < whole.nnz() / 50, "{count} of {}", whole.nnz());
        }
        Ok([a.indices()?.digest()?, a.values()?.digest()?, a.t()?.to_whole()?.values()?.digest()?])
    })?;
    assert_eq!(found, [[whole.indices()?.digest()?, whole.values()?.digest()?, whole.t()?.values()?.digest()?]; 4]);
    Ok(())
}

fn a_digest_is_that_of_the_whole(device: &Device) -> Outcome {
    // The last two are hashed in pieces.
    for (shape, dim) in [([0, 3], 0), ([2, 3], 1), ([3, 1_500_000], 1), ([1_500_000, 3], 0)] {
        let found = on(3, device, |group| {
            Sharded::randint(0, 256, shape, dim, DType::U8, &mut Generator::new(1), group)?.digest()
        })?;
        assert_eq!(found, [Tensor::randint(0, 256, shape, DType::U8, &mut Generator::new(1), device)?.digest()?; 3]);
    }
    Ok(())
}

fn moving_copies_even_in_a_group_of_one(device: &Device) -> Outcome {
    let whole = normal(&[4], 1, device)?;
    let moved = on(1, device, |group| {
        Sharded::from_whole(&whole, 0, group).and_then(|x| Ok([x.to_whole()?, x.reshard(0)?.local().alias()]))
    })?;
    assert!(moved[0].iter().all(|moved| !moved.shares_storage(&whole)));
    Ok(())
}

/// Trains a classifier of two layers for two steps, and gives the digest of its weights.
fn trained(
    device: &Device,
    loss: impl Fn(&Var, &Tensor, &Parameters, &mut Generator) -> Result<Var>,
) -> Result<Digest> {
    let (mut parameters, generator) = (Parameters::new(), &mut Generator::new(1));
    for (name, shape) in [("first", &[4, 6][..]), ("bias", &[6]), ("second", &[6, 3])] {
        _ = parameters.insert(name, Init::Normal(0.5).tensor(shape, DType::F32, generator, device)?)?;
    }
    let optimizer = Optimizer::adam(&parameters, Adam::new(0.1))?;
    for _ in 0..2 {
        let (x, classes) = (
            Tensor::randn([200, 4], DType::F32, generator, device)?,
            Tensor::randint(0, 3, 200, DType::I64, generator, device)?,
        );
        optimizer.step(&loss(&Var::constant(&x), &classes, &parameters, generator)?.backward()?)?;
    }
    parameters.digest()
}

fn training_on_mixed_backends_has_the_weights_of_one_device(device: &Device) -> Outcome {
    let cpu = Device::new(Backend::Cpu)?;
    let want = trained(&cpu, |x, classes, weights, generator| {
        let hidden = (x.matmul(weights.get("first")?)? + weights.get("bias")?).relu().eval()?;
        let logits = nn::dropout(&hidden, 0.2, generator)?.matmul(weights.get("second")?)?;
        nn::cross_entropy(&logits, classes, CrossEntropyOptions::new())
    })?;
    let found = Group::threads(&[device.clone(), cpu, device.clone()], |group| {
        trained(group.device(), |x, classes, weights, generator| {
            let (x, classes) =
                (Sharded::from_whole(x, 0, group)?, Sharded::from_whole(&Var::constant(classes), 0, group)?);
            let hidden =
                x.matmul(weights.get("first")?)?.zip(weights.get("bias")?, |x, bias| (x + bias).relu().eval())?;
            let logits = hidden.dropout(0.2, generator)?.matmul(weights.get("second")?)?;
            let each = CrossEntropyOptions::new().reduction(LossReduction::None);
            logits.zip(&classes, |logits, classes| nn::cross_entropy(logits, classes.value(), each))?.mean((), false)
        })
    })?;
    assert_eq!(found, [want; 3]);
    Ok(())
}
