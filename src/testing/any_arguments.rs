//! Fuzzes the public API with seeded programs of calls with arbitrary arguments. No call may panic, and a refused one
//! must change nothing.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::{
    Compressed, DType, Device, Expr, Generator, Reduce, Result, Scalar, SparseTensor, Tensor, Workspace,
    autograd::{SparseVar, Var},
    backends, defer_checks,
    io::{self, LoadOptions, MtxOptions, SparseFormat, Symmetry},
    kernel::{Kernel, OutOfRange},
    nn,
    plan::gpu::Limits,
    testing::{
        Random,
        plans::{ROOMY, watched},
    },
};

/// Tensors with a size between these two are not kept, since work on them would be valid but slow. Work on a larger one
/// must be refused quickly.
const SMALL: usize = 2000;
const ABSURD: usize = 1 << 44;

struct Pool {
    random: Random,
    device: Device,
    generator: Generator,
    dense: Vec<Tensor>,
    sparse: Vec<SparseTensor>,
    folder: tempfile::TempDir,
}

impl Pool {
    fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.random.below(items.len())].clone()
    }

    fn int(&mut self) -> i64 {
        match self.random.below(16) {
            0 => self
                .pick(&[i64::MIN, i64::MAX, 1 << 31, 1 << 32, 1 << 45, 1 << 62])
                .saturating_sub(self.random.below(2) as i64),
            1 => self.pick(&[-9, -3, 8, 9, 33, 257, -(1 << 40)]),
            _ => self.pick(&[-2, -1, -1, 0, 0, 0, 1, 1, 1, 2, 2, 3, 4]),
        }
    }

    fn ints(&mut self) -> Vec<i64> {
        (0..self.pick(&[0, 1, 1, 1, 2, 2, 2, 3, 3, 8, 9])).map(|_| self.int()).collect()
    }

    fn shape(&mut self) -> Vec<i64> {
        self.ints().into_iter().map(|size| if (-2..=0).contains(&size) { 2 * size.abs() } else { size }).collect()
    }

    fn float(&mut self) -> f64 {
        self.pick(&[0.0, -0.0, 1.0, 2.0, -3.5, 1e-320, 1e300, f64::MIN, f64::MAX, f64::INFINITY, f64::NAN])
    }

    fn flag(&mut self) -> bool {
        self.pick(&[false, true])
    }

    fn dtype(&mut self) -> DType {
        if self.flag() { self.pick(DType::ALL) } else { self.pick(&[DType::I64, DType::F32]) }
    }

    /// Picks a dense tensor: often the newest, so that calls build on each other and their operands agree.
    fn x(&mut self) -> Tensor {
        let age = if self.flag() { 0 } else { self.random.below(self.dense.len()) };
        self.dense[self.dense.len() - 1 - age].alias()
    }

    /// Usually `x` itself, so that operands agree.
    fn or_another(&mut self, x: &Tensor) -> Tensor {
        if self.random.below(4) == 0 { self.x() } else { x.alias() }
    }

    /// Usually indices of the shape of `x` that are in range.
    fn indices_for(&mut self, x: &Tensor) -> Result<Tensor> {
        Ok(self.or_another(&x.gt(1)?.to_dtype(DType::I64)?))
    }

    /// A stride, a padding or the like, which is usually 1.
    fn setting(&mut self) -> i64 {
        if self.random.below(4) == 0 { self.int().max(i64::MIN + 1) } else { 1 }
    }

    fn reduce(&mut self) -> Reduce {
        self.pick(&[Reduce::Sum, Reduce::Prod, Reduce::Mean, Reduce::Amax, Reduce::Amin])
    }

    fn s(&mut self) -> SparseTensor {
        self.sparse[self.random.below(self.sparse.len())].clone()
    }

    fn expr(&mut self) -> Expr {
        match self.random.below(6) {
            0 => self.int().into(),
            1 => self.float().into(),
            2 => self.expr() * self.expr(),
            _ => self.x().into(),
        }
    }

    fn with_generator<T>(&mut self, draw: impl FnOnce(&mut Self, &mut Generator) -> T) -> T {
        let mut generator = self.generator.clone();
        let drawn = draw(self, &mut generator);
        self.generator = generator;
        drawn
    }

    /// Makes a call whose check is deferred, and waits for that check.
    fn deferred<T>(&mut self, call: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let result = defer_checks(|| call(self));
        self.device.synchronize().and(result)
    }

    /// Saves a file, and loads it again.
    fn through(&mut self, name: &str, save: impl FnOnce(&mut Self, &std::path::Path) -> Result<()>) -> Result<()> {
        let path = self.folder.path().join(name);
        save(self, &path)?;
        LoadOptions::new().dtype(self.dtype()).load(path, &self.device).map(drop)
    }

    /// The compressed parts and the shape of a sparse tensor, with some of them replaced at random.
    fn compressed(&mut self, form: fn(&SparseTensor) -> Result<Compressed>) -> Result<([Tensor; 3], Vec<i64>)> {
        let sparse = self.s();
        let Compressed { pointers, indices, values } = form(&sparse)?;
        Ok(self.some_replaced([pointers, indices, values], sparse.shape()))
    }

    fn some_replaced<const N: usize>(&mut self, parts: [Tensor; N], shape: &[usize]) -> ([Tensor; N], Vec<i64>) {
        let parts = parts.map(|part| if self.random.below(4) == 0 { self.x() } else { part });
        (parts, if self.flag() { self.shape() } else { shape.iter().map(|&size| size as i64).collect() })
    }

    fn mtx(&mut self) -> MtxOptions {
        let symmetry = self.pick(&[Symmetry::General, Symmetry::Symmetric, Symmetry::SkewSymmetric]);
        MtxOptions::new().symmetry(symmetry).pattern(self.flag())
    }

    /// Makes a call on a variable. If it succeeds with a small result, so must its backward pass, unless memory runs out.
    fn differentiated(&mut self, call: impl FnOnce(&mut Self, &Var) -> Result<Var>) -> Result<()> {
        let dtype = self.pick(&[DType::F16, DType::F32]);
        let x = Var::new(self.small().to_dtype(dtype)?)?;
        let result = call(self, &x)?;
        if result.requires_grad() && result.numel() <= SMALL && result.shape().iter().all(|&size| size <= SMALL) {
            match result.sum((), false)?.backward() {
                Ok(gradients) => {
                    assert!(gradients.get(&x).is_none_or(|found| (found.shape(), found.dtype()) == (x.shape(), dtype)))
                }
                Err(why) => {
                    assert!(matches!(why.kind(), crate::ErrorKind::OutOfMemory | crate::ErrorKind::Limit), "{why}")
                }
            }
        }
        Ok(())
    }

    /// Usually `x` itself, and otherwise another variable of its dtype.
    fn like(&mut self, x: &Var) -> Result<Var> {
        if self.flag() { Ok(x.clone()) } else { Var::new(self.small().to_dtype(x.dtype())?) }
    }

    /// Picks a small tensor, for calls whose time grows with its size and that the memory limit would not stop.
    fn small(&mut self) -> Tensor {
        std::iter::repeat_with(|| self.x()).find(|x| x.numel() <= SMALL).unwrap()
    }
}

/// Adds a call's results to the pool.
trait Keep: Sized {
    fn keep(self, _: &mut Pool) {}
}

impl Keep for () {}

impl Keep for Tensor {
    fn keep(self, pool: &mut Pool) {
        let is_tame = |size| !(SMALL..ABSURD).contains(&size);
        if is_tame(self.numel()) && self.shape().iter().copied().all(is_tame) {
            pool.dense.push(self);
        }
    }
}

impl Keep for SparseTensor {
    fn keep(self, pool: &mut Pool) {
        if self.nnz() < SMALL {
            pool.sparse.push(self);
        }
    }
}

fn doubling() -> Result<Kernel> {
    let builder =
        Kernel::builder("double").input("x", DType::F32, 2).output("y", DType::F32, 2).scalar("by", DType::I32);
    builder
        .cpu(|work| {
            let (x, y) = (work.input::<f32, 2>("x")?, work.output::<f32, 2>("y")?);
            work.ids().for_each(|[i, j, _]| y.set([i, j], 2.0 * x.get([i, j])));
            Ok(())
        })
        .out_of_range(OutOfRange::Ignore)
        .build()
}

type Call = (&'static str, fn(&mut Pool) -> Result<()>);

macro_rules! calls {
    (|$pool:ident| $($call:expr;)+) => {
        [$((stringify!($call), |$pool| $call.map(|result| Keep::keep(result, $pool)))),+]
    };
}

const CALLS: &[Call] = &calls! { |p|
    Tensor::from_slice(&p.ints(), p.int(), &p.device);
    Tensor::from_slice(&[p.float(), p.float()], p.shape(), &p.device);
    Tensor::ones(p.shape(), p.dtype(), &p.device);
    Tensor::full(p.shape(), p.int(), &p.device);
    Tensor::arange(p.int(), p.dtype(), &p.device);
    Workspace::new(p.shape(), p.dtype(), &p.device).and_then(|mut workspace| workspace.take(p.shape())).and_then(|x| x.fill_(0));
    p.with_generator(|p, from| Tensor::rand(p.shape(), p.dtype(), from, &p.device));
    p.with_generator(|p, from| Tensor::randn(p.shape(), p.dtype(), from, &p.device));
    p.with_generator(|p, from| Tensor::randint(p.int(), p.int(), p.shape(), p.dtype(), from, &p.device));
    p.with_generator(|p, from| Tensor::randperm(p.int(), p.dtype(), from, &p.device));
    p.with_generator(|p, from| p.x().uniform_(p.float(), p.float(), from));
    p.with_generator(|p, from| p.x().normal_(p.float(), p.float(), from));
    p.with_generator(|p, from| p.x().random_(p.int(), p.int(), from));

    p.x().view(p.ints());
    p.x().reshape(p.ints());
    p.x().reshape_would_copy(p.ints()).map(drop);
    p.x().flatten(p.int(), p.int());
    p.x().expand(p.shape());
    { let x = p.x(); x.expand([vec![p.int()], x.shape().iter().map(|_| -1).collect()].concat()) };
    p.x().transpose(p.int(), p.int());
    p.x().permute(p.ints());
    p.x().movedim(p.ints(), p.ints());
    p.x().narrow(p.int(), p.int(), p.int());
    p.x().slice(p.int(), p.int(), p.int(), p.int());
    p.x().slice(p.int(), None, None, p.int());
    p.x().select(p.int(), p.int());
    p.x().squeeze(p.ints());
    p.x().unsqueeze(p.int());
    p.x().diagonal(p.int(), p.int(), p.int());
    p.x().unfold(p.int(), p.int(), p.int());
    p.x().as_strided([p.int(), p.int()], [p.int(), p.int()], p.int());
    p.x().contiguous();
    p.x().copy();

    p.x().to_dtype(p.dtype());
    p.x().add(p.expr());
    p.x().div(p.expr());
    p.x().pow(p.expr());
    p.x().lt(p.expr());
    p.x().sin();
    p.x().where_cond(p.expr(), p.expr());
    p.expr().minimum(p.expr()).to_dtype(p.dtype()).eval();
    p.x().assign(p.expr());
    p.x().copy_(&p.x());
    p.x().fill_(p.expr());
    p.x().masked_fill_(p.expr(), p.expr());
    p.x().sub_(p.expr());

    p.expr().sum(p.ints(), p.flag());
    p.x().prod((), p.flag());
    p.x().mean(p.ints(), p.flag());
    p.x().amax(p.ints(), p.flag());
    p.x().argmin(p.ints(), p.flag());
    p.x().any(p.ints(), p.flag());
    p.x().var(p.ints(), p.int() as usize, p.flag());
    p.x().norm(p.float(), p.ints(), p.flag());
    p.x().cumsum(p.int());
    p.x().softmax(p.int());
    p.expr().log_softmax(p.int());
    p.x().matmul(&p.x());
    p.x().matmul_with(p.x(), crate::MatmulOptions::new().fused(true));
    p.x().bmm(&p.x());

    Tensor::cat(&[p.x(), p.x()][..p.random.below(3)], p.int());
    Tensor::stack(&[p.x(), p.x()][..p.random.below(3)], p.int());
    p.x().repeat(p.shape());
    p.x().repeat_interleave(p.expr(), p.int());
    p.x().flip(p.ints());
    p.x().argsort(p.int(), p.flag());
    p.x().sort(p.int(), p.flag()).map(drop);
    p.x().unique_all().map(|unique| unique.counts);
    p.x().nonzero();
    p.x().index_select(p.int(), &p.x());
    p.x().gather(p.int(), &p.x());
    p.x().index_add_(p.int(), &p.x(), &p.x());
    crate::PreparedIndex::new(&p.x(), p.int()).map(drop);
    Ok(p.x()).and_then(|x| x.index_add_prepared_(p.int(), &crate::PreparedIndex::new(&x.argsort(0, false)?, x.numel())?, &x));
    p.deferred(|p| p.x().index_select(p.int(), &p.x()));
    p.deferred(|p| p.x().gather(p.int(), &p.x()));
    p.deferred(|p| p.x().index_add_(p.int(), &p.x(), &p.x()));
    (0..9).fold(p.expr(), |sum, _| sum.maximum(p.expr())).eval();
    { let (x, by) = (p.x(), Scalar::new(p.int())); let mut kept = p.device.capture(|| x.mul(&by))?; by.set(p.float())?; kept.replay()?.copy() };

    Tensor::eye(p.int(), p.dtype(), &p.device);
    p.x().split(p.int(), p.int()).map(drop);
    p.small().chunk(p.int().min(99), p.int()).map(drop);
    p.x().t();
    p.x().triu(p.int());
    p.x().dot(&p.x());
    p.x().clamp(p.expr(), p.expr());
    p.x().isinf();

    p.x().remainder(p.expr());
    p.x().bitwise_left_shift(p.expr());
    p.x().nextafter(p.expr());
    p.x().logsumexp(p.ints(), p.flag());
    p.x().cumprod(p.int());
    p.x().matmul_with(p.expr(), crate::MatmulOptions::new().out_dtype(p.dtype()));
    Tensor::linspace(p.float(), p.float(), p.int(), p.dtype(), &p.device);
    p.x().full_like(p.expr());
    p.x().tile(p.shape());
    p.x().roll(p.ints(), p.ints());
    p.small().unbind(p.int()).map(drop);
    Tensor::meshgrid(&[p.x(), p.x()]).map(drop);
    p.x().diff(p.int(), p.int());
    { let dims = p.ints(); p.x().tensordot(&p.x(), &dims, if p.flag() { p.ints() } else { dims.clone() }) };
    p.x().vecdot(&p.x(), p.int());
    p.x().trace();
    p.x().topk(p.int(), p.int(), p.flag()).map(|found| found.1);
    p.x().searchsorted(&p.x(), p.flag());
    p.x().isin(&p.x());
    p.with_generator(|p, from| p.x().multinomial(p.int(), p.flag(), from));
    { let x = p.x(); x.scatter_(p.int(), &p.indices_for(&x)?, p.or_another(&x)) };
    { let x = p.x(); x.scatter_reduce(p.int(), &p.indices_for(&x)?, p.or_another(&x), p.reduce(), p.flag()) };
    { let x = p.x(); x.index_reduce_(p.int(), &p.indices_for(&x)?.select(0, 0)?, &p.or_another(&x), p.reduce(), p.flag()) };
    { let x = p.x(); let [a, b] = [p.indices_for(&x)?, p.x().gt(1)?]; x.index(&[p.pick(&[None, Some(&a), Some(&b)]), p.pick(&[None, Some(&a)])][..p.random.below(3)]) };
    { let x = p.x(); let [a, b] = [p.indices_for(&x)?, p.x().gt(1)?]; x.index_put_(&[p.pick(&[None, Some(&a), Some(&b)]), p.pick(&[None, Some(&a)])][..p.random.below(3)], p.expr(), p.flag()) };
    { let x = p.x(); x.take_along_dim(&p.indices_for(&x)?, p.int()) };
    p.x().masked_select(&p.x().gt(1)?);

    nn::linear(&p.x(), &p.x(), p.flag().then(|| p.x()).as_ref());
    { let x = p.x(); nn::embedding(&p.indices_for(&x)?, &p.x()) };
    nn::layer_norm(&p.x(), p.ints(), p.flag().then(|| p.x()).as_ref(), None, p.float());
    p.with_generator(|p, from| nn::dropout(&p.x(), p.float(), from));
    { let x = p.x(); nn::cross_entropy(&x, &p.indices_for(&x)?.select(-1, 0)?, nn::CrossEntropyOptions::new().ignore_index(p.int())) };
    nn::pad(&p.x(), [p.ints(), p.ints()].concat(), p.expr());
    nn::pad(&p.x(), [p.int(), p.int()], p.pick(&[nn::PadMode::Reflect, nn::PadMode::Replicate, nn::PadMode::Circular]));
    nn::conv1d(&p.x(), &p.x(), None, nn::ConvOptions::new().stride(p.setting()).padding(p.setting()).dilation(p.setting()).groups(p.setting()));
    nn::conv2d(&p.x(), &p.x().unsqueeze(0)?, None, nn::ConvOptions::new().stride(p.setting()).padding([p.setting(), p.setting()]));
    nn::max_pool1d(&p.x(), p.int(), nn::PoolOptions::new().stride(p.setting()).dilation(p.setting()).ceil_mode(p.flag()));
    nn::avg_pool2d(&p.x(), [p.setting(), 2], nn::PoolOptions::new().padding(p.setting() - 1).ceil_mode(p.flag()).count_include_pad(p.flag()));
    { let (x, ranges) = (p.x(), [(); 2].map(|()| p.setting() as usize..p.setting() as usize)); let options = nn::AttentionOptions::new().causal(p.int() as usize); nn::scaled_dot_product_attention(&p.or_another(&x), &x, &p.or_another(&x), if p.flag() { options.key_ranges(&ranges) } else { options }) };

    SparseTensor::eye(p.int(), p.dtype(), &p.device);
    p.x().to_sparse();
    { let s = p.s(); let ([a, b], shape) = p.some_replaced([s.indices()?, s.values()?], s.shape()); SparseTensor::from_coo(&a, &b, shape) };
    { let s = p.s(); s.indices().and_then(|at| SparseTensor::from_coo(&at, &s.values()?, s.shape().iter().map(|_| p.int().max(4)).collect::<Vec<_>>())) };
    { let ([a, b, c], shape) = p.compressed(SparseTensor::to_csr)?; SparseTensor::from_csr(&a, &b, &c, shape) };
    { let ([a, b, c], shape) = p.compressed(SparseTensor::to_csc)?; SparseTensor::from_csc(&a, &b, &c, shape) };
    SparseTensor::one_hot(&p.x(), p.int(), p.dtype());
    SparseTensor::stack(&[p.s(), p.s()][..p.random.below(3)], p.int());
    SparseTensor::block_diag(&[p.s(), p.s()][..p.random.below(3)]);
    p.s().transpose(p.int(), p.int());
    p.s().permute(p.ints());
    p.s().select(p.int(), p.int());
    p.s().coalesce();
    p.s().indices();
    p.s().values();
    p.s().to_dense();
    p.s().to_csr().map(drop);
    p.s().to_csc().map(drop);
    p.s().to_dtype(p.dtype());
    p.s().with_values(p.expr());
    p.s().mul(p.expr());
    p.s().div(p.expr());
    p.s().sub(&p.s());
    p.s().diagonal(p.int(), p.int(), p.int());
    p.s().sum(p.ints(), p.flag());
    p.s().amax(p.ints(), p.flag());
    p.s().softmax(p.int());
    { let x = p.x(); p.s().index_select(p.int(), &p.indices_for(&x)?.select(0, 0)?) };
    { let other = p.expr(); p.s().map_values(|values| values * other) };
    { let s = p.s(); s.with_batched_values(s.values()?.expand((p.int(), -1))?) };
    p.s().matmul_reduce(&p.x(), p.reduce());
    p.s().sparse_matmul(&p.s());
    p.s().matmul(&p.x());
    p.s().bmm(&p.x());
    p.x().matmul(&p.s());
    p.s().matmul_into(&p.x(), &p.x());
    p.x().matmul_into(&p.s(), &p.x());
    p.x().matmul_into(&p.x(), &p.x());
    p.s().sampled_matmul(&p.x(), &p.x());

    p.differentiated(|p, x| x.movedim(p.int(), p.int())?.narrow(p.int(), p.int(), 1)?.expand([p.int(), -1, -1]));
    p.differentiated(|p, x| x.slice(p.int(), p.int(), p.int(), p.int())?.diagonal(p.int(), 0, -1)?.roll(p.int(), p.int()));
    p.differentiated(|p, x| x.unfold(p.int(), p.int(), p.int())?.diff(p.int().min(9), p.int()));
    p.differentiated(|p, x| x.as_strided(p.shape(), p.shape(), p.int()));
    p.differentiated(|p, x| Var::cat(&[x, &p.like(x)?], p.int())?.repeat_interleave(p.int(), p.int()));
    p.differentiated(|p, x| (x * p.like(x)?).pow(p.float()).var(p.ints(), p.int() as usize, p.flag()));
    p.differentiated(|p, x| x.prod(p.ints(), p.flag())?.cumprod(p.int())?.softmax(p.int()));
    p.differentiated(|p, x| x.topk(p.int(), p.int(), p.flag())?.0.norm(p.pick(&[1.0, 2.0, f64::INFINITY]), (), p.flag()));
    p.differentiated(|p, x| x.scatter(p.int(), &p.indices_for(x.value())?, p.like(x)?));
    p.differentiated(|p, x| x.scatter_reduce(p.int(), &p.indices_for(x.value())?, p.like(x)?, p.reduce(), p.flag()));
    p.differentiated(|p, x| x.index_reduce(p.int(), &p.indices_for(x.value())?.flatten(0, -1)?.narrow(0, 0, 2)?, &p.like(x)?, p.reduce(), p.flag()));
    p.differentiated(|p, x| x.index_put(&[&p.indices_for(x.value())?], p.like(x)?, p.flag()));
    p.differentiated(|p, x| x.matmul(p.like(x)?)?.vecdot(&p.like(x)?, p.int()));
    p.differentiated(|p, x| x.tensordot(&p.like(x)?, p.int(), p.int()));
    p.differentiated(|p, x| x.to_sparse()?.matmul_reduce(&p.like(x)?, p.reduce()));
    p.differentiated(|p, x| p.like(x)?.matmul(x.to_sparse()?));
    p.differentiated(|p, x| x.to_sparse()?.sparse_matmul(&p.like(x)?.to_sparse()?)?.mul(p.like(x)?)?.amax(p.ints(), p.flag()));
    p.differentiated(|p, x| SparseVar::constant(&p.s()).sampled_matmul(x, &p.like(x)?)?.softmax(p.int())?.diagonal(p.int(), 0, -1));
    p.differentiated(|p, x| nn::linear(&nn::layer_norm(x, x.size(-1)?, None, None, 1e-5)?, &p.like(x)?, None));
    p.differentiated(|p, x| nn::cross_entropy(x, &p.indices_for(x.value())?.select(-1, 0)?, nn::CrossEntropyOptions::new().ignore_index(p.int()).label_smoothing(p.float())));
    p.differentiated(|p, x| nn::conv1d(x, &p.like(x)?, None, nn::ConvOptions::new().stride(p.setting()).padding(p.setting()).dilation(p.setting()).groups(p.setting())));
    p.differentiated(|p, x| nn::max_pool1d(&nn::pad(x, [p.int(), p.int()], 0)?, p.int(), nn::PoolOptions::new().dilation(p.setting()).ceil_mode(p.flag())));
    p.differentiated(|p, x| nn::avg_pool2d(x, [p.setting(), 2], nn::PoolOptions::new().padding(p.setting() - 1).ceil_mode(p.flag())));
    p.differentiated(|p, x| nn::scaled_dot_product_attention(x, &p.like(x)?, x, nn::AttentionOptions::new().causal(p.int() as usize).mask(&p.like(x)?)));

    p.x().to_vec::<i64>().map(drop);
    p.x().item::<f32>().map(drop);
    p.x().copy_to_slice(&mut p.ints());
    p.x().copy_from_slice(&p.ints());
    p.x().to_device(&Device::new(crate::Backend::Cpu)?).map(drop);
    p.small().digest().map(drop);
    { let (x, s) = (p.x(), p.s()); Ok(format!("{x} {x:?} {x:.0} {} {s} {s:?} {:?}", x.explain_layout(), p.expr())).map(drop) };
    p.through("x.npy", |p, path| io::save_npy(path, &p.small()));
    p.through("x.npz", |p, path| io::save_npz(path, [(p.pick(&["", "x", "../x"]), p.small())]));
    p.through("x.safetensors", |p, path| io::save_safetensors(path, [(p.pick(&["", "x", "__metadata__"]), p.small())]));
    p.through("x.mtx", |p, path| p.mtx().save(path, &p.small()));
    p.through("s.mtx", |p, path| p.mtx().save_sparse(path, &p.s()));
    p.through("s.npz", |p, path| io::save_sparse_npz(path, &p.s(), p.pick(&[SparseFormat::Coo, SparseFormat::Csr])));
    doubling()?.launch([p.int().min(9), p.int().min(9)], &[&p.x(), &p.x(), &p.int()]);
    Kernel::builder(p.pick(&["", "k", "é"])).output("y", p.dtype(), p.int() as usize).workgroup(p.ints()).wgsl("").build().map(drop);
};

/// Runs one program, and returns how often each call succeeded.
fn run(seed: u64, device: &Device) -> Result<Vec<usize>> {
    let first = |(dtype, shape): (DType, &[usize])| Tensor::arange(4, dtype, device)?.view(shape);
    let dense = [(DType::F32, &[1, 2, 2][..]), (DType::I64, &[2, 2]), (DType::F32, &[2, 2])].map(first);
    let dense: Vec<_> = dense.into_iter().collect::<Result<_>>()?;
    let sparse = dense.iter().map(Tensor::to_sparse).collect::<Result<_>>()?;
    let (generator, folder) = (Generator::new(seed), tempfile::tempdir().unwrap());
    let mut pool = Pool { random: Random(seed), device: device.clone(), generator, dense, sparse, folder };
    let mut successes = vec![0; CALLS.len()];
    for step in 0..300 {
        let which = pool.random.below(CALLS.len());
        let (text, call) = CALLS[which];
        let newest = pool.dense[pool.dense.len() - 1].alias();
        let state =
            |pool: &Pool| (format!("{:?}", pool.generator), (newest.numel() <= SMALL).then(|| newest.digest().ok()));
        let before = state(&pool);
        match catch_unwind(AssertUnwindSafe(|| call(&mut pool))) {
            Ok(Ok(())) => successes[which] += 1,
            Ok(Err(why)) => assert_eq!(state(&pool), before, "seed {seed}, step {step}: {text} gave {why}"),
            Err(_) => panic!("seed {seed}, step {step}: {text} panicked"),
        }
    }
    Ok(successes)
}

/// `LOCKSTRIDE_PROGRAMS` sets how many programs run on each device.
#[test]
fn no_call_panics() {
    let programs = std::env::var("LOCKSTRIDE_PROGRAMS").map_or(200, |count| count.parse().unwrap());
    let cpu = || backends::cpu::open(1, backends::cpu::Simd::from_env().unwrap()).unwrap();
    let tight = |gpu_shaped| Limits { window_bytes: 1 << 16, groups: 3, gpu_shaped, ..ROOMY };
    let mut successes = vec![0; CALLS.len()];
    let planned = |gpu_shaped| watched(cpu(), tight(gpu_shaped)).0;
    for (first, executor) in (0..).zip([cpu(), planned(true), planned(false)]) {
        let device = Device::from_executor(Device::list(crate::Backend::Cpu).unwrap().remove(0), executor);
        device.set_memory_limit(Some(1 << 20));
        for seed in (first..3 * programs).step_by(3) {
            successes.iter_mut().zip(run(seed, &device).unwrap()).for_each(|(total, count)| *total += count);
        }
    }
    // A call that is always refused would prove little.
    let idle: Vec<_> = CALLS.iter().zip(successes).filter(|&(_, count)| count == 0).map(|(call, _)| call.0).collect();
    assert_eq!(idle, [""; 0]);
}
