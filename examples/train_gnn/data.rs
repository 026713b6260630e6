//! The graph to train on: one from a file, or a generated one.

use std::{collections::HashMap, path::Path};

use lockstride::{Backend, DType, Device, Generator, Result, Tensor, io};

use super::{
    Failure,
    model::{Features, Graph, Labelled},
};

type Arrays = HashMap<String, Tensor>;

pub struct Data {
    pub graph: Graph,
    /// The number of features, and that of classes.
    pub sizes: [usize; 2],
    pub train: Labelled,
    pub validation: Labelled,
    pub test: Labelled,
}

impl Data {
    pub fn new(file: Option<&Path>, device: &Device) -> Result<Self, Failure> {
        let arrays = match file {
            Some(file) => io::load_all(file, device)?.into_iter().collect(),
            None => generated(&Device::new(Backend::Cpu)?)?,
        };
        let array = |name: &str, rank: usize| match arrays.get(name) {
            Some(array) if array.rank() == rank && (array.numel() > 0 || name == "edges") => {
                Ok(array.to_device(device)?)
            }
            Some(array) => Err(Failure::from(format!(
                "`{name}` has shape {:?}, and must have {rank} sizes above 0",
                array.shape()
            ))),
            None => Err(format!("the file has no array `{name}`").into()),
        };
        let integers = |name, rank| match array(name, rank)? {
            floats if floats.dtype().is_float() => {
                Err(Failure::from(format!("`{name}` must hold integers, not {}", floats.dtype())))
            }
            other => Ok(other.to_dtype(DType::I64)?),
        };
        let (features, labels) = (array("features", 2)?.to_dtype(DType::F32)?.to_sparse()?, integers("labels", 1)?);
        if labels.numel() != features.shape()[0] {
            return Err(
                format!("there are {} labels for {} rows of features", labels.numel(), features.shape()[0]).into()
            );
        }
        let labelled = |name| {
            let nodes = integers(name, 1)?;
            Ok::<_, Failure>(Labelled {
                classes: labels.index_select(0, &nodes).map_err(|why| format!("`{name}`: {why}"))?,
                nodes,
            })
        };
        // The magnitudes of each node's features add up to 1.
        let rows = features.div(features.map_values(|x| x.abs())?.sum(1, true)?)?;
        Ok(Self {
            sizes: [features.shape()[1], labels.amax((), false)?.item::<i64>()?.max(0) as usize + 1],
            graph: Graph::new(&integers("edges", 2)?, Features::Sparse(rows))
                .map_err(|why| format!("`edges`: {why}"))?,
            train: labelled("train")?,
            validation: labelled("validation")?,
            test: labelled("test")?,
        })
    }
}

/// A graph with planted classes. Most edges join two nodes of a class, and each class has some features more often.
fn generated(cpu: &Device) -> Result<Arrays> {
    const CLASSES: usize = 4;
    let ([nodes, words, edges], generator) = ([300, 48, 600], &mut Generator::new(0));
    let (numbers, class) = (|count| Tensor::arange(count, DType::I64, cpu), |list: Tensor| list.remainder(CLASSES));
    let is_typical = class(numbers(nodes)?)?.unsqueeze(1)?.expr().eq(class(numbers(words)?)?);
    let features = Tensor::rand([nodes, words], DType::F32, generator, cpu)?.lt(is_typical.where_cond(0.2, 0.08))?;

    let mut below = |bound: usize| Tensor::randint(0, bound, edges, DType::I64, generator, cpu);
    let (from, anywhere, luck) = (below(nodes)?, below(nodes)?, below(5)?);
    let alike = &anywhere - class(anywhere.alias())? + class(from.alias())?;
    let pairs = Tensor::stack(&[from, luck.eq(0)?.where_cond(anywhere, alike)?], 0)?;
    let arrays = [
        ("features", features),
        ("labels", class(numbers(nodes)?)?),
        ("edges", Tensor::cat(&[pairs.flip(0)?, pairs], 1)?),
        ("train", numbers(40)?),
        ("validation", numbers(100)?.narrow(0, 40, 60)?),
        ("test", numbers(nodes)?.slice(0, 100, None, 1)?),
    ];
    Ok(arrays.into_iter().map(|(name, array)| (name.into(), array)).collect())
}
