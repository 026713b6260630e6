//! One epoch of a two-layer graph convolutional network (Kipf and Welling, 2017), with its gradients written out.

use std::path::Path;

use lockstride::{DType, Result, SparseTensor, Tensor, io};

use super::{beside_f64, take};
use crate::command::Fatal;
use crate::command::bench::workload::{Inputs, Problem};

const HIDDEN: usize = 16;
const RATE: f64 = 10.0;

struct Graph {
    /// The adjacency matrix with self loops, each entry divided by the square roots of both its nodes' degrees.
    links: SparseTensor,
    features: Tensor,
    /// Each node's class, one-hot.
    labels: Tensor,
    /// Each node's share of the loss, as a column. It is 0 outside the training set.
    shares: Tensor,
}

impl Graph {
    /// Both layers' weights after one step of gradient descent on the cross-entropy, as one vector.
    fn epoch(&self, first: &Tensor, second: &Tensor) -> Result<Tensor> {
        let hidden = self.links.matmul(&self.features.matmul(first)?)?.relu()?;
        let logits = self.links.matmul(&hidden.matmul(second)?)?;

        let backward = self.links.transpose(0, 1)?;
        let of_outputs = backward.matmul(&((logits.softmax(1)? - &self.labels) * &self.shares).eval()?)?;
        let of_hidden = hidden.expr().gt(0).where_cond(of_outputs.matmul(&second.t()?)?, 0).eval()?;
        let first = first - self.features.t()?.matmul(&backward.matmul(&of_hidden)?)? * RATE;
        let second = second - hidden.t()?.matmul(&of_outputs)? * RATE;
        Tensor::cat(&[first.eval()?.reshape(-1)?, second.eval()?.reshape(-1)?], 0)
    }
}

/// Without a file, the graph is random and has the sizes of Cora.
pub fn problem(file: Option<&Path>, small: bool) -> Result<Problem, Fatal> {
    let mut random = Inputs::new()?;
    let (cpu, [features, labels, edges, train]) = (random.cpu.clone(), graph(file, small, &mut random)?);
    let nodes = labels.numel();
    let classes = labels.to_dtype(DType::I64)?.amax((), false)?.item::<i64>()?.saturating_add(1);
    let labels = SparseTensor::one_hot(&labels, classes, DType::F32)?.to_dense()?;
    let shares = Tensor::zeros([nodes, 1], DType::F32, &cpu)?;
    shares.index_add_(0, &train, &Tensor::full([train.numel(), 1], 1.0 / train.numel() as f32, &cpu)?)?;

    let loops = Tensor::arange(nodes, DType::I64, &cpu)?.expand((2, -1))?;
    let edges = Tensor::cat(&[edges.to_dtype(DType::I64)?, loops], 1)?;
    let links = SparseTensor::from_coo(&edges, &Tensor::ones(edges.numel() / 2, DType::F32, &cpu)?, [nodes; 2])?;
    let roots = links.sum(1, true)?.sqrt()?;
    let links = links.div(&roots)?.div(roots.t()?)?;

    let inputs = [
        ("indices", links.indices()?),
        ("values", links.values()?),
        ("first", random.uniform([features.shape()[1], HIDDEN], DType::F32)?),
        ("second", random.uniform([HIDDEN, labels.shape()[1]], DType::F32)?),
        ("features", features),
        ("labels", labels),
        ("shares", shares),
    ];
    beside_f64(
        inputs.map(|(name, input)| (name.into(), input)).into(),
        Box::new(move |inputs| {
            let [indices, values, first, second, features, labels, shares] =
                std::array::from_fn(|at| inputs[at].alias());
            let graph =
                Graph { links: SparseTensor::from_coo(&indices, &values, [nodes; 2])?, features, labels, shares };
            Ok(Box::new(move || graph.epoch(&first, &second)))
        }),
    )
}

/// The features, of which each row adds up to 1, the labels, the edges and the nodes to train on.
pub fn graph(file: Option<&Path>, small: bool, random: &mut Inputs) -> Result<[Tensor; 4], Fatal> {
    let cpu = random.cpu.clone();
    let [features, labels, edges, train] = if let Some(file) = file {
        let arrays = io::load_all(file, &cpu)?;
        let array = |name, shape: &[_]| take(&arrays, file, name, shape);
        let labels = array("labels", &[None])?;
        [
            array("features", &[Some(labels.numel()), None])?,
            labels,
            array("edges", &[Some(2), None])?,
            array("train", &[None])?,
        ]
    } else {
        let [nodes, words, edges] = if small { [41, 23, 90] } else { [2708, 1433, 10_556] };
        let features = random.uniform([nodes, words], DType::F32)?.gt(0.9)?;
        let mut below = |bound, count| Tensor::from_slice(&random.below(bound, count)?, count, &cpu);
        [
            features,
            below(7, nodes)?,
            below(nodes, 2 * edges)?.view((2, -1))?,
            Tensor::arange(nodes / 19, DType::I64, &cpu)?,
        ]
    };
    let features = features.to_dtype(DType::F32)?;
    Ok([(&features / features.sum(1, true)?.maximum(1)?).eval()?, labels, edges, train])
}
