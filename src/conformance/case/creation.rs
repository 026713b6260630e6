//! The case format's ops that make a tensor from no other.

use std::path::Path;

use super::{Failure, fields::Fields, json};
use crate::{
    Device, Generator, Tensor,
    base::{dtype::with_dtype, error::bail},
    conformance::sample::{Placement, Values},
    io::{LoadOptions, Loaded},
};

type Draw = Box<dyn FnOnce(usize) -> crate::Result<Vec<u64>>>;

pub(super) fn create(op: &str, step: &Fields<'_>, device: &Device, folder: &Path) -> Result<Loaded, Failure> {
    let shape = || step.ints("shape");
    let generator = || step.get("seed").map(Generator::new);
    Ok(Loaded::Dense(match op {
        "tensor" => {
            let (dtype, data) = (step.dtype()?, elements(step)?);
            with_dtype!(dtype, T => Tensor::from_slice(&json::elements::<T>(&data)?, shape()?, device)?)
        }
        "full" => {
            let (dtype, value) = (step.dtype()?, json::bits(step.value("value")?, step.dtype()?)?);
            with_dtype!(dtype, T => Tensor::full(shape()?, json::elements::<T>(&[value])?[0], device)?)
        }
        "sample" => {
            let placement = Placement { arrangement: step.or_default("layout")?, offset: step.or_default("offset")? };
            placement.tensor(&step.get::<Vec<_>>("shape")?, step.dtype()?, device, draw(step)?)?
        }
        "arange" => Tensor::arange(step.int("end")?, step.dtype()?, device)?,
        "rand" => Tensor::rand(shape()?, step.dtype()?, &mut generator()?, device)?,
        "randn" => Tensor::randn(shape()?, step.dtype()?, &mut generator()?, device)?,
        "randperm" => Tensor::randperm(step.int("end")?, step.dtype()?, &mut generator()?, device)?,
        "randint" => {
            Tensor::randint(step.int("low")?, step.int("high")?, shape()?, step.dtype()?, &mut generator()?, device)?
        }
        "load" => {
            let dtype = step.optional_value("dtype").map(|_| step.dtype()).transpose()?;
            let options = dtype.map_or(LoadOptions::new(), |dtype| LoadOptions::new().dtype(dtype));
            let options = options.widen_integers(step.optional("widen_integers")?.unwrap_or(true));
            let options = step.optional::<&str>("key")?.into_iter().fold(options, LoadOptions::key);
            return Ok(options.load(folder.join(step.get::<&str>("path")?), device)?);
        }
        _ => return Err(Failure::case(format!("either {op:?} is no op, or the field `x` is missing"))),
    }))
}

/// Returns a function from a count to a sample's elements: the step's `data` if it has any, and otherwise seeded
/// ones.
pub(super) fn draw(step: &Fields<'_>) -> Result<Draw, Failure> {
    let dtype = step.dtype()?;
    if step.optional_value("data").is_none() {
        let seed = step.get("seed")?;
        let values =
            step.optional("below")?.map_or_else(|| step.or_default("values"), |bound| Ok(Values::Below(bound)))?;
        return Ok(Box::new(move |count| values.draw(dtype, seed, count)));
    }
    let data = elements(step)?;
    Ok(Box::new(move |count| match data.len() {
        len if len == count => Ok(data),
        len => bail!(Shape, "the sample has {count} distinct elements, not {len}"),
    }))
}

fn elements(step: &Fields<'_>) -> Result<Vec<u64>, Failure> {
    let data = step.value("data")?.as_array().ok_or_else(|| Failure::case("the field `data` must be a list"))?;
    let dtype = step.dtype()?;
    data.iter().map(|value| json::bits(value, dtype)).collect()
}
