//! The case format's ops that take or give a sparse tensor.

use super::{Failure, Item, Scope, creation::draw, fields::Fields};
use crate::{
    Device, SparseTensor, Tensor,
    autograd::{SparseLike, Tagged, TensorLike},
    base::{error::error, host, layout::Product},
    conformance::sample::{self, Placement},
};

impl<T: TensorLike> Scope<'_, T> {
    /// Runs a step that takes or gives a sparse tensor. Returns `None` for any other step.
    pub(super) fn on_sparse(&self, op: &str, step: &Fields<'_>) -> Result<Option<Item<T>>, Failure> {
        let (tensor, list, shape) =
            (|field| self.tensor(step, field), |field| self.constant(step, field), || step.ints("shape"));
        let is_sparse =
            |name: &serde_json::Value| name.as_str().is_some_and(|name| matches!(self.item(name), Ok(Item::Sparse(_))));
        let names = |field| step.optional_value(field).is_some_and(is_sparse);
        let xs = || step.get::<Vec<_>>("xs")?.into_iter().map(|name| self.sparse(name)).collect::<Result<Vec<_>, _>>();
        if matches!(op, "bmm" | "matmul") && ["x", "y"].into_iter().any(names) && step.or_default("fused")? {
            return Err(error!(Unsupported, "only a product of two dense tensors can be fused").into());
        }
        Ok(Some(match op {
            "sparse_sample" => Item::sparse_constant(sparse_sample(step, self.device)?),
            "sparse_coo" => Item::Sparse(T::Sparse::from_coo(list("indices")?, tensor("values")?, shape()?)?),
            "sparse_csr" => {
                Item::Sparse(T::Sparse::from_csr(list("pointers")?, list("indices")?, tensor("values")?, shape()?)?)
            }
            "sparse_csc" => {
                Item::Sparse(T::Sparse::from_csc(list("pointers")?, list("indices")?, tensor("values")?, shape()?)?)
            }
            "one_hot" => {
                Item::sparse_constant(SparseTensor::one_hot(tensor("x")?.value(), step.int("classes")?, step.dtype()?)?)
            }
            "to_sparse" => Item::Sparse(tensor("x")?.to_sparse()?),
            "block_diag" => Item::Sparse(T::Sparse::block_diag(&xs()?)?),
            "stack" if is_sparse(&step.value("xs")?[0]) => Item::Sparse(T::Sparse::stack(&xs()?, step.int("dim")?)?),
            _ if names("x") => return self.on_sparse_x(op, self.sparse(step.get("x")?)?, step),
            "bmm" if names("y") => Item::Dense(tensor("x")?.bmm(self.sparse(step.get("y")?)?)?),
            "matmul" if names("y") => Item::Dense(tensor("x")?.matmul(self.sparse(step.get("y")?)?)?),
            _ => return Ok(None),
        }))
    }

    fn on_sparse_x(&self, op: &str, x: &T::Sparse, step: &Fields<'_>) -> Result<Option<Item<T>>, Failure> {
        use Item::{Dense, Sparse};
        let (tensor, int) = (|field| self.tensor(step, field), |field| step.int(field));
        let (other, y) = (|| self.other(x.dtype(), step), || self.sparse(step.get("y")?));
        let or_all = |dims: Vec<i64>| if dims.is_empty() { (0..x.rank() as i64).collect() } else { dims };
        let (dims, keepdim) = (|| step.ints("dims").map(or_all), || step.get("keepdim"));
        // The values of a compressed form are those of the tensor in its order, and get their gradient so.
        let part = |crate::Compressed { pointers, indices, values }, ordered: &dyn Fn() -> crate::Result<T>| {
            let (list, is_values) = step.part([
                ("pointers", (pointers, false)),
                ("indices", (indices, false)),
                ("values", (values, true)),
            ])?;
            Ok::<_, Failure>(if is_values && x.requires_grad() { Dense(ordered()?) } else { Item::constant(list) })
        };
        Ok(Some(match op {
            "transpose" => Sparse(x.transpose(int("dim0")?, int("dim1")?)?),
            "permute" => Sparse(x.permute(step.ints("dims")?)?),
            "select" => Sparse(x.select(int("dim")?, int("at")?)?),
            "coalesce" => Sparse(x.coalesce()?),
            "indices" => Item::constant(x.indices()?),
            "values" => Dense(x.values()?),
            "to_dense" => Dense(x.to_dense()?),
            "to_csr" => part(x.value().to_csr()?, &|| x.values())?,
            "to_csc" => part(x.value().to_csc()?, &|| x.transpose(-2, -1)?.values())?,
            "with_values" => Sparse(x.with_values(other()?)?),
            "to_dtype" => Sparse(x.to_dtype(step.dtype()?)?),
            "mul" => Sparse(x.mul(other()?)?),
            "div" => Sparse(x.div(other()?)?),
            "neg" => Sparse(x.neg()?),
            "add" => Sparse(x.add(y()?)?),
            "sub" => Sparse(x.sub(y()?)?),
            "diagonal" => Dense(x.diagonal(int("offset")?, int("dim1")?, int("dim2")?)?),
            "sum" => Dense(x.sum(dims()?, keepdim()?)?),
            "mean" => Dense(x.mean(dims()?, keepdim()?)?),
            "amax" => Dense(x.amax(dims()?, keepdim()?)?),
            "amin" => Dense(x.amin(dims()?, keepdim()?)?),
            "softmax" => Sparse(x.softmax(int("dim")?)?),
            "log_softmax" => Sparse(x.log_softmax(int("dim")?)?),
            "t" => Sparse(x.t()?),
            "index_select" => Sparse(x.index_select(int("dim")?, self.constant(step, "index")?)?),
            "with_batched_values" => Sparse(x.with_batched_values(self.operand(step, "y")?)?),
            "map_values" => {
                let mut failure = None;
                let mapped = x.map_values(|values| {
                    match step.get("function").and_then(|op| self.on_lazy(op, values.clone().tagged(), step)) {
                        Ok(Item::Lazy(result)) => result.into(),
                        other => {
                            let not_elementwise = || Failure::case("the field `function` must name an elementwise op");
                            failure = Some(other.err().unwrap_or_else(not_elementwise));
                            values
                        }
                    }
                });
                Sparse(failure.map_or(Ok(()), Err).and(Ok(mapped?))?)
            }
            "bmm" | "matmul" if let Ok(y) = y() => {
                (op == "bmm").then(|| Product::check_batched(x.shape(), y.shape())).transpose()?;
                Sparse(x.sparse_matmul(y)?)
            }
            "bmm" => Dense(x.bmm(tensor("y")?)?),
            "matmul" => match step.optional_value("reduce") {
                Some(_) => Dense(x.matmul_reduce(tensor("y")?, step.reduce()?)?),
                None => Dense(x.matmul(tensor("y")?)?),
            },
            "sampled_matmul" => Sparse(x.sampled_matmul(tensor("left")?, tensor("right")?)?),
            _ => return Ok(None),
        }))
    }
}

/// Builds a random sparse tensor. Its entries are sorted on the host, so that a case about a large product does not
/// spend its time sorting.
fn sparse_sample(step: &Fields<'_>, device: &Device) -> Result<SparseTensor, Failure> {
    let (shape, dtype): (Vec<_>, _) = (step.get("shape")?, step.dtype()?);
    let drawn = sample::coordinates(&shape, &step.get::<Vec<_>>("lengths")?, step.get("seed")?)?;
    let count = drawn.len() / shape.len();
    let (values, mut order) = (draw(step)?(count)?, host::collect(0..count)?);
    let entry = |at: usize| drawn.iter().skip(at).step_by(count);
    order.sort_by(|&a, &b| entry(a).cmp(entry(b)));
    let coordinates = host::collect((0..drawn.len()).map(|at| drawn[at / count * count + order[at % count]]))?;
    let indices = Tensor::from_slice(&coordinates, [shape.len(), count], device)?;
    let sorted = |_| host::collect(order.iter().map(|&at| values[at]));
    Ok(SparseTensor::from_coo(&indices, &Placement::default().tensor(&[count], dtype, device, sorted)?, shape)?)
}
