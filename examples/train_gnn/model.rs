//! A graph convolutional network (Kipf and Welling, 2017) and a graph attention network (Veličković and others, 2018), with
//! their papers' settings. The benchmarks and the tests use this file too.

use lockstride::{
    DType, Device, Generator, Result, SparseTensor, Tensor,
    autograd::{ExprLike, SparseLike, TensorLike},
    nn::{self, CrossEntropyOptions},
    train::{Adam, Init, Optimizer, Parameters},
};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Model {
    Gcn,
    Gat,
}

/// Each node's features, as a row.
pub enum Features {
    #[allow(dead_code, reason = "the benchmarks time it")]
    Dense(Tensor),
    Sparse(SparseTensor),
}

pub struct Graph {
    /// The adjacency matrix with self loops, each entry divided by the square roots of both its nodes' degrees.
    pub links: SparseTensor,
    /// For each of its entries, the node that receives and the node that sends.
    ends: Vec<Tensor>,
    pub features: Features,
}

impl Graph {
    /// `edges` is `[2, count]`, with the nodes that send and then those that receive.
    pub fn new(edges: &Tensor, features: Features) -> Result<Self> {
        let (nodes, dtype, device) = match &features {
            Features::Dense(rows) => (rows.shape()[0], rows.dtype(), rows.device()),
            Features::Sparse(rows) => (rows.shape()[0], rows.dtype(), rows.device()),
        };
        let edges = SparseTensor::from_coo(&edges.flip(0)?, &Tensor::ones(edges.size(1)?, dtype, device)?, [nodes; 2])?;
        let links = edges.add(&SparseTensor::eye(nodes, dtype, device)?)?.with_values(1)?;
        let roots = links.sum(1, true)?.sqrt()?;
        Ok(Self { ends: links.indices()?.unbind(0)?, links: links.div(&roots)?.div(roots.t()?)?, features })
    }
}

/// The dropout of one pass. It does nothing without a generator.
struct Dropout<'a>(f64, Option<&'a mut Generator>);

impl Dropout<'_> {
    fn dense<T: TensorLike>(&mut self, x: T) -> Result<T> {
        match &mut self.1 {
            Some(generator) => nn::dropout(&x, self.0, generator),
            None => Ok(x),
        }
    }

    fn sparse<T: TensorLike>(&mut self, x: T::Sparse) -> Result<T::Sparse> {
        if self.1.is_some() { x.with_values(self.dense(x.values()?)?) } else { Ok(x) }
    }
}

impl Model {
    /// The number of heads of each layer and their width, given the number of classes.
    fn layers(self, classes: usize) -> [[usize; 2]; 2] {
        [if self == Self::Gcn { [1, 16] } else { [8, 8] }, [1, classes]]
    }

    pub fn parameters(
        self,
        [mut inputs, classes]: [usize; 2],
        generator: &mut Generator,
        device: &Device,
    ) -> Result<Parameters> {
        let mut parameters = Parameters::new();
        for (layer, [heads, width]) in self.layers(classes).into_iter().enumerate() {
            let mut random = |shape: [usize; 2]| Init::XavierUniform.tensor(shape, DType::F32, generator, device);
            let mut tensors = vec![("weight", random([inputs, heads * width])?)];
            if self == Self::Gat {
                tensors.extend([("receiver", random([heads, width])?), ("sender", random([heads, width])?)]);
            }
            inputs = heads * width;
            for (name, tensor) in tensors.into_iter().chain([("bias", Tensor::zeros(inputs, DType::F32, device)?)]) {
                _ = parameters.insert(format!("{layer}.{name}"), tensor)?;
            }
        }
        Ok(parameters)
    }

    pub fn optimizer(self, parameters: &Parameters) -> Result<Optimizer> {
        Optimizer::adam(parameters, Adam::new(if self == Self::Gcn { 0.01 } else { 0.005 }).weight_decay(5e-4))
    }

    /// The probability with which training drops a value.
    pub fn dropout(self) -> f64 {
        if self == Self::Gcn { 0.5 } else { 0.6 }
    }

    /// Each node's logits. With a generator, this is a pass of training, with dropout.
    pub fn forward<T: TensorLike>(
        self,
        parameters: &Parameters<T>,
        graph: &Graph,
        generator: Option<&mut Generator>,
    ) -> Result<T> {
        let mut dropout = Dropout(self.dropout(), generator);
        let weight = parameters.get("0.weight")?;
        let x = match &graph.features {
            Features::Dense(rows) => dropout.dense(T::constant(rows))?.matmul(weight)?,
            Features::Sparse(rows) => dropout.sparse::<T>(T::Sparse::constant(rows))?.matmul(weight)?,
        };
        let x = self.aggregate(parameters, 0, graph, x, &mut dropout)?;
        let x = if self == Self::Gcn { x.relu() } else { x.elu(1) }.eval()?;
        let x = dropout.dense(x)?.matmul(parameters.get("1.weight")?)?;
        self.aggregate(parameters, 1, graph, x, &mut dropout)?.eval()
    }

    /// Gives each node a weighted sum of its neighbours' rows, and adds the bias.
    fn aggregate<T: TensorLike>(
        self,
        parameters: &Parameters<T>,
        layer: usize,
        graph: &Graph,
        x: T,
        dropout: &mut Dropout<'_>,
    ) -> Result<T::Expr> {
        let (own, links) = (|name| parameters.get(&format!("{layer}.{name}")), T::Sparse::constant(&graph.links));
        if self == Self::Gcn {
            return Ok(links.matmul(&x)?.expr() + own("bias")?);
        }
        let x = x.view((x.size(0)?, own("sender")?.size(0)?, -1))?; // [nodes, heads, width]
        let at_edges = |name, nodes| (x.expr() * own(name)?).sum(-1, false)?.t()?.index_select(1, nodes);
        let scores =
            (at_edges("receiver", &graph.ends[0])?.expr() + at_edges("sender", &graph.ends[1])?).leaky_relu(0.2);
        let attention = dropout.sparse::<T>(links.with_batched_values(scores)?.softmax(-1)?)?;
        Ok(attention.bmm(&x.transpose(0, 1)?)?.transpose(0, 1)?.flatten(1, 2)?.expr() + own("bias")?)
    }
}

/// Some nodes, with their classes.
pub struct Labelled {
    pub nodes: Tensor,
    pub classes: Tensor,
}

impl Labelled {
    pub fn loss<T: TensorLike>(&self, logits: &T) -> Result<T> {
        nn::cross_entropy(&logits.index_select(0, &self.nodes)?, &self.classes, CrossEntropyOptions::new())
    }

    pub fn accuracy(&self, logits: &Tensor) -> Result<Tensor> {
        let is_right = logits.index_select(0, &self.nodes)?.argmax(1, false)?.expr().eq(&self.classes);
        is_right.to_dtype(DType::F32).mean((), false)
    }
}
