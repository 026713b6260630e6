//! The networks of `model.rs` on several processes, each of which computes the rows of some nodes. All hold all the weights.

use lockstride::{
    Generator, Result,
    autograd::{ExprLike, SparseLike, TensorLike},
    distributed::{Group, Sharded, ShardedSparse},
    train::Parameters,
};

use super::model::{Features, Graph, Model};

/// A [`Graph`] whose matrices are split by rows.
pub struct ShardedGraph {
    links: ShardedSparse,
    ends: Vec<Sharded>,
    features: ShardedSparse,
}

struct Dropout<'a>(f64, Option<&'a mut Generator>);

impl Dropout<'_> {
    fn dense<T: TensorLike>(&mut self, x: Sharded<T>) -> Result<Sharded<T>> {
        self.1.as_mut().map_or(Ok(x.clone()), |generator| x.dropout(self.0, generator))
    }

    fn sparse<T: TensorLike>(&mut self, x: ShardedSparse<T>) -> Result<ShardedSparse<T>> {
        if self.1.is_some() { x.with_values(&self.dense(x.values()?)?) } else { Ok(x) }
    }
}

impl ShardedGraph {
    pub fn new(whole: &Graph, group: &Group) -> Result<Self> {
        let Features::Sparse(features) = &whole.features else { unreachable!("the example's features are sparse") };
        let links = ShardedSparse::from_whole(&whole.links, 0, group)?;
        let ends = links
            .indices()?
            .local()
            .unbind(0)?
            .iter()
            .map(|own| Sharded::from_local(own, 0, group))
            .collect::<Result<_>>()?;
        Ok(Self { links, ends, features: ShardedSparse::from_whole(features, 0, group)? })
    }

    /// As [`Model::forward`]. Every process gets all the logits.
    pub fn forward<T: TensorLike>(
        &self,
        model: Model,
        parameters: &Parameters<T>,
        generator: Option<&mut Generator>,
    ) -> Result<T> {
        let mut dropout = Dropout(model.dropout(), generator);
        let x = dropout.sparse(ShardedSparse::<T>::constant(&self.features))?.matmul(parameters.get("0.weight")?)?;
        let x = self.aggregate(model, parameters, 0, x, &mut dropout)?;
        let x = x.map(|x| if model == Model::Gcn { x.relu() } else { x.elu(1) })?;
        let x = dropout.dense(x)?.matmul(parameters.get("1.weight")?)?;
        self.aggregate(model, parameters, 1, x, &mut dropout)?.to_whole()
    }

    fn aggregate<T: TensorLike>(
        &self,
        model: Model,
        parameters: &Parameters<T>,
        layer: usize,
        x: Sharded<T>,
        dropout: &mut Dropout<'_>,
    ) -> Result<Sharded<T>> {
        let (own, links) =
            (|name| parameters.get(&format!("{layer}.{name}")), ShardedSparse::<T>::constant(&self.links));
        if model == Model::Gcn {
            return links.matmul(&x)?.zip(own("bias")?, |sums, bias| sums.add(bias));
        }
        let x = x.map(|x| x.view([&x.shape()[..1], own("sender")?.shape()].concat()))?; // [nodes, heads, width]
        let at_edges = |name, nodes| {
            x.zip(own(name)?, |x, weight| (x.expr() * weight).sum(-1, false))?.t()?.index_select(1, nodes)
        };
        let (receivers, senders) = (at_edges("receiver", &self.ends[0])?, at_edges("sender", &self.ends[1])?);
        let scores =
            receivers.zip(&senders, |receivers, senders| (receivers.expr() + senders).leaky_relu(0.2).eval())?;
        let attention = dropout.sparse(links.with_batched_values(&scores)?.map(|rows| rows.softmax(-1))?)?;
        let sums = attention.matmul(&x.transpose(0, 1)?)?.transpose(0, 1)?.map(|sums| sums.flatten(1, 2))?;
        sums.zip(own("bias")?, |sums, bias| sums.add(bias))
    }
}
