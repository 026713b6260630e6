//! The ops of the case format, each mapped to the public API.

use std::path::Path;

use lockstride::{
    Device, Expr, Generator, SparseTensor, Tensor,
    io::{LoadOptions, Loaded},
};

use crate::{case::Failure, fields::Fields, json};

pub enum Item {
    Dense(Tensor),
    Sparse(SparseTensor),
}

/// The values that a case has named so far, in order.
pub struct Scope<'a> {
    pub device: &'a Device,
    /// Where the case file lies.
    pub folder: &'a Path,
    pub items: Vec<(String, Item)>,
}

impl Scope<'_> {
    fn item(&self, name: &str) -> Result<&Item, Failure> {
        let found = self.items.iter().rfind(|(known, _)| known == name);
        found.map(|(_, item)| item).ok_or_else(|| Failure::case(format!("no earlier step defines `{name}`")))
    }

    pub fn dense(&self, name: &str) -> Result<&Tensor, Failure> {
        match self.item(name)? {
            Item::Dense(tensor) => Ok(tensor),
            Item::Sparse(_) => Err(Failure::case(format!("`{name}` is sparse, and a dense tensor is needed"))),
        }
    }

    /// Runs one step. An op whose name ends in `_` writes into `x` and gives nothing.
    pub fn apply(&self, op: &str, step: &Fields<'_>) -> Result<Option<Item>, Failure> {
        let Some(x) = step.optional::<&str>("x")? else { return self.create(op, step).map(Some) };
        match self.item(x)? {
            Item::Sparse(x) => self.on_sparse(op, x, step).map(Some),
            Item::Dense(x) if op.ends_with('_') => self.write(op, x, step).map(|()| None),
            Item::Dense(x) => Ok(Some(Item::Dense(self.on_dense(op, x, step)?))),
        }
    }

    fn tensor(&self, step: &Fields<'_>, field: &'static str) -> Result<&Tensor, Failure> {
        self.dense(step.get(field)?)
    }

    /// The tensor `y`, or else the number `value`.
    fn other(&self, x: &Tensor, step: &Fields<'_>) -> Result<Expr, Failure> {
        match step.optional_value("value") {
            Some(value) => json::scalar(value, x.dtype()),
            None => Ok(self.tensor(step, "y")?.into()),
        }
    }

    fn create(&self, op: &str, step: &Fields<'_>) -> Result<Item, Failure> {
        let (device, shape) = (self.device, || step.ints("shape"));
        let generator = || step.get("seed").map(Generator::new);
        Ok(Item::Dense(match op {
            "tensor" => json::tensor(step.value("data")?, &shape()?, step.dtype()?, device)?,
            "full" => json::full(step.value("value")?, &shape()?, step.dtype()?, device)?,
            "arange" => Tensor::arange(step.int("end")?, step.dtype()?, device)?,
            "rand" => Tensor::rand(shape()?, step.dtype()?, &mut generator()?, device)?,
            "randint" => Tensor::randint(
                step.int("low")?,
                step.int("high")?,
                shape()?,
                step.dtype()?,
                &mut generator()?,
                device,
            )?,
            "sparse_coo" => {
                return Ok(Item::Sparse(SparseTensor::from_coo(
                    self.tensor(step, "indices")?,
                    self.tensor(step, "values")?,
                    shape()?,
                )?));
            }
            "load" => {
                let dtype = step.optional_value("dtype").map(|_| step.dtype()).transpose()?;
                let options = dtype.map_or(LoadOptions::new(), |dtype| LoadOptions::new().dtype(dtype));
                match options.load(self.folder.join(step.get::<&str>("path")?), device)? {
                    Loaded::Sparse(tensor) => return Ok(Item::Sparse(tensor)),
                    other => other.into_dense()?,
                }
            }
            _ => return Err(Failure::case(format!("either {op:?} is no op, or the field `x` is missing"))),
        }))
    }

    fn on_sparse(&self, op: &str, x: &SparseTensor, step: &Fields<'_>) -> Result<Item, Failure> {
        Ok(match op {
            "transpose" => Item::Sparse(x.transpose(step.int("dim0")?, step.int("dim1")?)?),
            // A sparse tensor is coalesced when it is built.
            "coalesce" => Item::Sparse(x.clone()),
            "indices" => Item::Dense(x.indices()?),
            "values" => Item::Dense(x.values()?),
            "bmm" => Item::Dense(x.bmm(self.tensor(step, "y")?)?),
            "matmul" => Item::Dense(x.matmul(self.tensor(step, "y")?)?),
            _ => return Err(Failure::case(format!("there is no op {op:?} on a sparse tensor"))),
        })
    }

    fn write(&self, op: &str, x: &Tensor, step: &Fields<'_>) -> Result<(), Failure> {
        let other = || self.other(x, step);
        Ok(match op {
            "copy_" => x.assign(other()?),
            "fill_" => x.fill_(other()?),
            "masked_fill_" => x.masked_fill_(self.tensor(step, "mask")?, other()?),
            "add_" => x.add_(other()?),
            "sub_" => x.sub_(other()?),
            "mul_" => x.mul_(other()?),
            "div_" => x.div_(other()?),
            _ => return Err(Failure::case(format!("there is no op {op:?}"))),
        }?)
    }

    fn on_dense(&self, op: &str, x: &Tensor, step: &Fields<'_>) -> Result<Tensor, Failure> {
        let (int, ints, other) = (|name| step.int(name), |name| step.ints(name), || self.other(x, step));
        // In a case, as in PyTorch, no dimension means all.
        let or_all = |dims: Vec<i64>| if dims.is_empty() { (0..x.rank() as i64).collect() } else { dims };
        let (dims, dim) =
            (|| ints("dims").map(or_all), || step.optional::<i64>("dim").map(|dim| or_all(Vec::from_iter(dim))));
        let keepdim = || step.get::<bool>("keepdim");
        Ok(match op {
            "view" => x.view(ints("shape")?),
            "reshape" => x.reshape(ints("shape")?),
            "expand" => x.expand(ints("shape")?),
            "contiguous" => x.contiguous(),
            "clone" => x.copy(),
            "transpose" => x.transpose(int("dim0")?, int("dim1")?),
            "permute" => x.permute(ints("dims")?),
            "movedim" => x.movedim(ints("source")?, ints("destination")?),
            "narrow" => x.narrow(int("dim")?, int("start")?, int("length")?),
            "slice" => {
                let (start, end) = (step.optional::<isize>("start")?, step.optional::<isize>("end")?);
                x.slice(int("dim")?, start, end, step.optional("step")?.unwrap_or(1i64))
            }
            "select" => x.select(int("dim")?, int("at")?),
            "squeeze" => x.squeeze(ints("dim")?),
            "unsqueeze" => x.unsqueeze(int("dim")?),
            "flatten" => x.flatten(int("start_dim")?, int("end_dim")?),
            "diagonal" => x.diagonal(int("offset")?, int("dim1")?, int("dim2")?),
            "unfold" => x.unfold(int("dim")?, int("size")?, int("step")?),
            "as_strided" => x.as_strided(ints("shape")?, ints("strides")?, int("offset")?),

            "add" => x.add(other()?),
            "sub" => x.sub(other()?),
            "mul" => x.mul(other()?),
            "div" => x.div(other()?),
            "minimum" => x.minimum(other()?),
            "maximum" => x.maximum(other()?),
            "eq" => x.eq(other()?),
            "ne" => x.ne(other()?),
            "lt" => x.lt(other()?),
            "le" => x.le(other()?),
            "gt" => x.gt(other()?),
            "ge" => x.ge(other()?),
            "logical_and" => x.logical_and(other()?),
            "logical_or" => x.logical_or(other()?),
            "logical_not" => x.logical_not(),
            "neg" => x.neg(),
            "abs" => x.abs(),
            "sign" => x.sign(),
            "sqrt" => x.sqrt(),
            "floor" => x.floor(),
            "ceil" => x.ceil(),
            "round" => x.round(),
            "isnan" => x.isnan(),
            "where" => self.tensor(step, "mask")?.where_cond(x, other()?),
            "to_dtype" => x.to_dtype(step.dtype()?),

            "sum" => x.sum(dims()?, keepdim()?),
            "prod" => x.prod(dims()?, keepdim()?),
            "mean" => x.mean(dims()?, keepdim()?),
            "amax" => x.amax(dims()?, keepdim()?),
            "amin" => x.amin(dims()?, keepdim()?),
            "any" => x.any(dims()?, keepdim()?),
            "all" => x.all(dims()?, keepdim()?),
            "var" => x.var(dims()?, step.get("correction")?, keepdim()?),
            "std" => x.std(dims()?, step.get("correction")?, keepdim()?),
            "norm" => x.norm(json::float(step.value("p")?)?, dims()?, keepdim()?),
            "argmax" => x.argmax(dim()?, keepdim()?),
            "argmin" => x.argmin(dim()?, keepdim()?),
            "cumsum" => x.cumsum(int("dim")?),
            "bmm" => x.bmm(self.tensor(step, "y")?),
            "matmul" => x.matmul(self.tensor(step, "y")?),
            _ => return Err(Failure::case(format!("there is no op {op:?} on a dense tensor"))),
        }?)
    }
}
