//! The case format's ops that take or give a sparse tensor.

use super::{Failure, Item, Scope, fields::Fields};
use crate::{
    SparseTensor, Tensor,
    base::{error::error, host, layout::Product},
    conformance::sample::{self, Placement},
};

impl Scope<'_> {
    /// Runs a step that takes or gives a sparse tensor. Returns `None` for any other step.
    pub(super) fn on_sparse(&self, op: &str, step: &Fields<'_>) -> Result<Option<Item>, Failure> {
        let (tensor, shape) = (|field| self.tensor(step, field), || step.ints("shape"));
        let is_sparse =
            |name: &serde_json::Value| name.as_str().is_some_and(|name| matches!(self.item(name), Ok(Item::Sparse(_))));
        let names = |field| step.optional_value(field).is_some_and(is_sparse);
        let xs = || step.get::<Vec<_>>("xs")?.into_iter().map(|name| self.sparse(name)).collect::<Result<Vec<_>, _>>();
        let is_product = matches!(op, "bmm" | "matmul" | "matmul_");
        let factors = if op.ends_with('_') { ["left", "right"] } else { ["x", "y"] };
        if is_product && factors.into_iter().any(names) && step.or_default("fused")? {
            return Err(error!(Unsupported, "only a product of two dense tensors can be fused").into());
        }
        Ok(Some(match op {
            "sparse_sample" => self.sparse_sample(step)?.into(),
            "sparse_coo" => SparseTensor::from_coo(tensor("indices")?, tensor("values")?, shape()?)?.into(),
            "sparse_csr" => {
                SparseTensor::from_csr(tensor("pointers")?, tensor("indices")?, tensor("values")?, shape()?)?.into()
            }
            "sparse_csc" => {
                SparseTensor::from_csc(tensor("pointers")?, tensor("indices")?, tensor("values")?, shape()?)?.into()
            }
            "one_hot" => SparseTensor::one_hot(tensor("x")?, step.int("classes")?, step.dtype()?)?.into(),
            "to_sparse" => tensor("x")?.to_sparse()?.into(),
            "block_diag" => SparseTensor::block_diag(&xs()?)?.into(),
            "stack" if is_sparse(&step.value("xs")?[0]) => SparseTensor::stack(&xs()?, step.int("dim")?)?.into(),
            "matmul_" if names("left") || names("right") => {
                match names("left") {
                    true => self.sparse(step.get("left")?)?.matmul_into(tensor("right")?, tensor("x")?)?,
                    false => tensor("left")?.matmul_into(self.sparse(step.get("right")?)?, tensor("x")?)?,
                }
                tensor("x")?.alias().into()
            }
            _ if names("x") => return self.on_sparse_x(op, self.sparse(step.get("x")?)?, step),
            "bmm" if names("y") => tensor("x")?.bmm(self.sparse(step.get("y")?)?)?.into(),
            "matmul" if names("y") => tensor("x")?.matmul(self.sparse(step.get("y")?)?)?.into(),
            _ => return Ok(None),
        }))
    }

    fn on_sparse_x(&self, op: &str, x: &SparseTensor, step: &Fields<'_>) -> Result<Option<Item>, Failure> {
        let (tensor, int) = (|field| self.tensor(step, field), |field| step.int(field));
        let (other, y) = (|| self.other(x.dtype(), step), || self.sparse(step.get("y")?));
        let or_all = |dims: Vec<i64>| if dims.is_empty() { (0..x.rank() as i64).collect() } else { dims };
        let (dims, keepdim) = (|| step.ints("dims").map(or_all), || step.get("keepdim"));
        let part = |crate::Compressed { pointers, indices, values }| {
            step.part([("pointers", pointers), ("indices", indices), ("values", values)])
        };
        Ok(Some(match op {
            "transpose" => x.transpose(int("dim0")?, int("dim1")?)?.into(),
            "permute" => x.permute(step.ints("dims")?)?.into(),
            "select" => x.select(int("dim")?, int("at")?)?.into(),
            "coalesce" => x.coalesce()?.into(),
            "indices" => x.indices()?.into(),
            "values" => x.values()?.into(),
            "to_dense" => x.to_dense()?.into(),
            "to_csr" => part(x.to_csr()?)?.into(),
            "to_csc" => part(x.to_csc()?)?.into(),
            "with_values" => x.with_values(other()?)?.into(),
            "to_dtype" => x.to_dtype(step.dtype()?)?.into(),
            "mul" => x.mul(other()?)?.into(),
            "div" => x.div(other()?)?.into(),
            "neg" => x.neg()?.into(),
            "add" => x.add(y()?)?.into(),
            "sub" => x.sub(y()?)?.into(),
            "diagonal" => x.diagonal(int("offset")?, int("dim1")?, int("dim2")?)?.into(),
            "sum" => x.sum(dims()?, keepdim()?)?.into(),
            "mean" => x.mean(dims()?, keepdim()?)?.into(),
            "amax" => x.amax(dims()?, keepdim()?)?.into(),
            "amin" => x.amin(dims()?, keepdim()?)?.into(),
            "softmax" => x.softmax(int("dim")?)?.into(),
            "log_softmax" => x.log_softmax(int("dim")?)?.into(),
            "t" => x.t()?.into(),
            "index_select" => x.index_select(int("dim")?, tensor("index")?)?.into(),
            "with_batched_values" => x.with_batched_values(self.operand(step, "y")?)?.into(),
            "map_values" => {
                let mut failure = None;
                let mapped = x.map_values(|values| {
                    match step.get("function").and_then(|op| self.on_lazy(op, values.clone(), step)) {
                        Ok(Item::Lazy(result)) => result,
                        other => {
                            failure =
                                Some(other.err().unwrap_or_else(|| {
                                    Failure::case("the field `function` must name an elementwise op")
                                }));
                            values
                        }
                    }
                });
                failure.map_or(Ok(()), Err).and(Ok(mapped?))?.into()
            }
            "bmm" | "matmul" if let Ok(y) = y() => {
                (op == "bmm").then(|| Product::check_batched(x.shape(), y.shape())).transpose()?;
                x.sparse_matmul(y)?.into()
            }
            "bmm" => x.bmm(tensor("y")?)?.into(),
            "matmul" => match step.optional::<&str>("reduce")? {
                Some(reduce) => x.matmul_reduce(tensor("y")?, reduce.parse()?)?.into(),
                None => x.matmul(tensor("y")?)?.into(),
            },
            "sampled_matmul" => x.sampled_matmul(tensor("left")?, tensor("right")?)?.into(),
            _ => return Ok(None),
        }))
    }

    /// Builds a random sparse tensor. Its entries are sorted on the host, so that a case about a large product does not
    /// spend its time sorting.
    fn sparse_sample(&self, step: &Fields<'_>) -> Result<SparseTensor, Failure> {
        let (shape, dtype): (Vec<_>, _) = (step.get("shape")?, step.dtype()?);
        let drawn = sample::coordinates(&shape, &step.get::<Vec<_>>("lengths")?, step.get("seed")?)?;
        let count = drawn.len() / shape.len();
        let (values, mut order) = (self.draw(step)?(count)?, host::collect(0..count)?);
        let entry = |at: usize| drawn.iter().skip(at).step_by(count);
        order.sort_by(|&a, &b| entry(a).cmp(entry(b)));
        let coordinates = host::collect((0..drawn.len()).map(|at| drawn[at / count * count + order[at % count]]))?;
        let indices = Tensor::from_slice(&coordinates, [shape.len(), count], self.device)?;
        let sorted = |_| host::collect(order.iter().map(|&at| values[at]));
        Ok(SparseTensor::from_coo(
            &indices,
            &Placement::default().tensor(&[count], dtype, self.device, sorted)?,
            shape,
        )?)
    }
}
