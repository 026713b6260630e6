//! The walk over the tape, which runs each node's rules and adds up their shares.
//!
//! Nodes are visited in the reverse of a depth-first post-order from the result, with operands from left to right. That order
//! follows from the graph alone, so it is the same whichever thread made a node first.

use std::{
    collections::hash_map::Entry,
    fmt,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use foldhash::{HashMap, HashSet};

use super::{
    SparseVar, Var,
    tape::{Edge, Kind, Node, Share},
};
use crate::{
    base::{
        error::{Result, bail},
        layout::PerDim,
    },
    observe::{call::named, copies},
    sparse::SparseTensor,
    tensor::{Tensor, expr::Expr},
};

/// The options of [`Var::backward_with`].
#[derive(Clone, Copy, Debug, Default)]
#[must_use = "options do nothing until a call is given them"]
pub struct BackwardOptions<'a> {
    gradient: Option<&'a Tensor>,
    retain_graph: bool,
}

impl<'a> BackwardOptions<'a> {
    /// The options of [`Var::backward`].
    pub fn new() -> Self {
        Self::default()
    }

    /// The gradient of the result itself, in its shape and dtype. The result may then have any number of elements.
    pub fn gradient(self, gradient: &'a Tensor) -> Self {
        Self { gradient: Some(gradient), ..self }
    }

    /// Whether the tape stays whole for another backward pass.
    pub fn retain_graph(self, retain_graph: bool) -> Self {
        Self { retain_graph, ..self }
    }
}

/// What a backward pass has found. Each gradient is contiguous, has a storage of its own, and has its variable's shape and dtype.
///
/// Gradients are plain tensors with no tape, so there are no second derivatives.
#[must_use = "a backward pass changes no variable; its gradients are here"]
pub struct Gradients(HashMap<usize, (Arc<Node>, Tensor)>);

impl Gradients {
    /// The gradient of a variable from [`Var::new`], or of one that was told to [retain](Var::retain_grad) it.
    ///
    /// It is `None` for any other variable, and if no gradient reached this one.
    pub fn get(&self, variable: &Var) -> Option<&Tensor> {
        self.0.get(&variable.source()?.identity()).map(|(_, gradient)| gradient)
    }

    /// Adds the gradients of another pass to these, as for several batches before one step.
    ///
    /// # Errors
    /// If a device fails. Some of the sums may then have been made.
    #[track_caller]
    pub fn accumulate(&mut self, other: Self) -> Result<()> {
        named("accumulate", || {
            other.0.into_iter().try_for_each(|(identity, new)| match self.0.entry(identity) {
                Entry::Occupied(sum) => sum.get().1.add_(new.1),
                Entry::Vacant(place) => {
                    place.insert(new);
                    Ok(())
                }
            })
        })
    }

    /// As [`get`](Self::get) for a sparse variable. The gradient has that variable's pattern, and a copy of the values.
    ///
    /// # Errors
    /// If the device has no room for that copy.
    #[track_caller]
    pub fn get_sparse(&self, variable: &SparseVar) -> Result<Option<SparseTensor>> {
        named("get_sparse", || {
            self.get(&variable.stored).map(|gradient| Ok(variable.value().holding(gradient.copy()?))).transpose()
        })
    }
}

impl fmt::Debug for Gradients {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gradients").field("len", &self.0.len()).finish_non_exhaustive()
    }
}

impl Var {
    /// The gradients of this value, which has one element.
    ///
    /// The pass uses up the tape, and frees each saved tensor and each gradient as soon as it is done with it. The copies that
    /// it makes are working memory, which [`copies`] does not report.
    ///
    /// # Errors
    /// [`Gradient`](crate::ErrorKind::Gradient) if this is a constant, if an earlier pass has used part of its tape, or if a
    /// tensor that a gradient needs was written to. These leave the tape as it is. After any other error, such as a lack of
    /// memory, it is used up.
    #[track_caller]
    pub fn backward(&self) -> Result<Gradients> {
        named("backward", || self.backward_with(BackwardOptions::new()))
    }

    /// [`backward`](Self::backward) with options.
    #[track_caller]
    pub fn backward_with(&self, options: BackwardOptions<'_>) -> Result<Gradients> {
        named("backward_with", || {
            let Some(root) = self.source() else {
                bail!(Gradient, "the value is a constant: it depends on no variable from `Var::new`");
            };
            let seed = match options.gradient {
                Some(gradient) => check_gradient(gradient, root).map(|()| gradient.alias())?,
                None if self.numel() == 1 => self.value.ones_like()?,
                None => bail!(
                    Shape,
                    "the value has shape {:?}, and must have one element; reduce it, or give `backward_with` its gradient",
                    self.shape()
                ),
            };
            let visits = post_order(root)?;
            for (node, _) in visits.iter().filter(|(node, _)| node.kind != Kind::Leaf && !options.retain_graph) {
                *node.edges.lock() = None;
            }
            copies::ignore(|| walk(visits, HashMap::from_iter([(root.identity(), seed.into())])))
        })
    }
}

/// Checks a gradient that a user gave for `node`.
pub(super) fn check_gradient(gradient: &Tensor, node: &Node) -> Result<()> {
    node.device.check_same(gradient.device())?;
    if gradient.dtype() != node.dtype {
        bail!(DType, "the gradient is {}, and its value {}", gradient.dtype(), node.dtype);
    }
    if gradient.shape() != &node.shape[..] {
        bail!(Shape, "the gradient has shape {:?}, and its value {:?}", gradient.shape(), node.shape);
    }
    Ok(())
}

type Visit = (Arc<Node>, Vec<Arc<Edge>>);

/// Lists the nodes that `root` depends on, each after its operands, and checks that all their saved values are intact.
fn post_order(root: &Arc<Node>) -> Result<Vec<Visit>> {
    // A node is on the stack first without its edges, and again with them while its operands are being listed.
    let (mut order, mut seen, mut stack) = (Vec::new(), HashSet::default(), vec![(Arc::clone(root), None)]);
    while let Some((node, edges)) = stack.pop() {
        if let Some(edges) = edges {
            order.push((node, edges));
        } else if seen.insert(node.identity()) {
            let Some(edges) = node.edges.lock().clone() else {
                bail!(
                    Gradient,
                    "an earlier backward pass has used up the tape of `{}` at {}. Give that pass `retain_graph`, or `detach` the value",
                    node.call.0,
                    node.call.1
                );
            };
            edges.iter().flat_map(|edge| &edge.saved).try_for_each(|saved| saved.check(node.call))?;
            stack.push((node, Some(edges.clone())));
            let operands = edges.iter().flat_map(|edge| edge.inputs.iter().flatten());
            stack.extend(operands.rev().map(|operand| (Arc::clone(operand), None)));
        }
    }
    Ok(order)
}

/// `sums` has the sum so far for each node that has had a share. It is a bare tensor unless the node is fused.
fn walk(mut visits: Vec<Visit>, mut sums: HashMap<usize, Expr>) -> Result<Gradients> {
    let mut found = HashMap::default();
    while let Some((node, edges)) = visits.pop() {
        let Some(gradient) = sums.remove(&node.identity()) else { continue };
        for edge in edges {
            run(&edge, &node, &gradient, &mut sums)
                .map_err(|why| why.at(format_args!("the gradient of `{}` at {}", node.call.0, node.call.1)))?;
        }
        if node.kind == Kind::Leaf || node.is_retained.load(Relaxed) {
            found.insert(node.identity(), (node, owned(gradient)?));
        }
    }
    Ok(Gradients(found))
}

fn run(edge: &Edge, node: &Node, gradient: &Expr, sums: &mut HashMap<usize, Expr>) -> Result<()> {
    let saved = edge.saved.iter().map(|saved| saved.get(node.call)).collect::<Result<Vec<_>>>()?;
    let shares = (edge.rule)(gradient, &saved, &PerDim::from_iter(edge.inputs.iter().map(Option::is_some)))?;
    for (input, share) in edge.inputs.iter().zip(shares) {
        if let (Some(input), Some(share)) = (input, share) {
            let sum = added(sums.remove(&input.identity()), share, input)?;
            sums.insert(input.identity(), sum);
        }
    }
    Ok(())
}

fn added(sum: Option<Expr>, share: Share, node: &Node) -> Result<Expr> {
    let share = match share {
        Share::Whole(share) => fitted(share, node)?,
        Share::Part(add_to) => {
            let sum = sum.map_or_else(|| Tensor::zeros(&node.shape[..], node.dtype, &node.device), owned)?;
            return add_to(&sum).map(|()| sum.into());
        }
    };
    Ok(match sum {
        None if node.kind == Kind::Fused => share,
        None => share.into_tensor()?.into(),
        Some(sum) if node.kind == Kind::Fused => sum + share,
        Some(sum) => match writable(&sum) {
            Some(tensor) => tensor.add_(share).map(|()| sum.clone())?,
            None => (sum + share).eval()?.into(),
        },
    })
}

/// The dimensions of `wide` that broadcasting has added to `shape`, or widened.
pub(crate) fn broadcast_dims(shape: &[usize], wide: &[usize]) -> PerDim<usize> {
    let own = |dim: usize| Some(shape[(dim + shape.len()).checked_sub(wide.len())?]);
    (0..wide.len()).filter(|&dim| own(dim) != Some(wide[dim])).collect()
}

/// Sums a share over the dimensions along which the value was broadcast, and rounds it to the value's dtype.
fn fitted(mut share: Expr, node: &Node) -> Result<Expr> {
    let compiled = share.compile(None)?;
    let dims = broadcast_dims(&node.shape, &compiled.shape);
    if !dims.is_empty() {
        share = share.sum(&dims[..], false)?.view(&node.shape[..])?.into();
    }
    Ok(if compiled.dtype() == node.dtype { share } else { share.to_dtype(node.dtype) })
}

/// The sum's tensor, if it fills a storage that nothing else can see.
fn writable(sum: &Expr) -> Option<&Tensor> {
    sum.as_tensor().filter(|tensor| sum.is_unshared() && tensor.fills_storage() && tensor.buffer().handles() == 1)
}

fn owned(sum: Expr) -> Result<Tensor> {
    match writable(&sum) {
        Some(tensor) => Ok(tensor.with_layout(tensor.layout().to_row_major())),
        None => sum.packed(),
    }
}
