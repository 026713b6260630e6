//! The tape: a graph with a node for each result that depends on a variable. An op describes its node as a [`Step`],
//! which has a rule for each operand. The rules are in `rules`, and the walk that runs them is in `backward`.

use std::{
    cell::RefCell,
    mem::ManuallyDrop,
    panic::Location,
    sync::{Arc, atomic::AtomicBool},
};

use smallvec::SmallVec;

use super::{Placement, Var, recompute::Saved};
use crate::{
    base::{dtype::DType, error::Result, layout::PerDim, sync::Mutex},
    observe::call::{self, Call, OnExit},
    runtime::Device,
    tensor::{Tensor, expr::Expr},
};

/// Where an operand came from, or `None` if it needs no gradient.
pub(crate) type Source<'a> = Option<&'a Arc<Node>>;

/// An operand that is a tensor or a variable.
#[derive(Clone, Copy)]
pub(crate) struct Input<'a> {
    pub value: &'a Tensor,
    pub source: Source<'a>,
}

/// One result. It does not hold the result's elements, which live only as long as the user or a rule needs them.
pub(crate) struct Node {
    pub(super) call: Call,
    pub(super) shape: PerDim<usize>,
    pub(super) dtype: DType,
    pub(super) device: Device,
    pub(super) kind: Kind,
    pub(super) is_retained: AtomicBool,
    pub(super) placement: Mutex<Option<Placement>>,
    /// `None` once a backward pass has used them up.
    pub(super) edges: Mutex<Option<Vec<Arc<Edge>>>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// A variable from `Var::new`.
    Leaf,
    Stored,
    /// A step inside an expression. Its gradient is not stored either, and fuses into those of its operands.
    Fused,
}

/// A rule, with the operands whose gradients it gives and the values that it needs.
pub(super) struct Edge {
    pub inputs: SmallVec<[Option<Arc<Node>>; 1]>,
    pub saved: Vec<Saved>,
    pub rule: Rule<Expr>,
}

/// Takes the result's gradient, the saved values and which operands need a gradient, and gives a share for each operand.
pub(crate) type Rule<T> = Box<dyn Fn(&T, &[T], &[bool]) -> Result<Vec<Option<Share>>> + Send + Sync>;

/// What one use of a value adds to its gradient.
pub(crate) enum Share {
    /// Floats in the value's shape, or in one that it was broadcast to.
    Whole(Expr),
    /// Adds to some elements of the sum so far, which is contiguous and in the value's dtype.
    Part(AddTo),
}

type AddTo = Box<dyn FnOnce(&Tensor) -> Result<()>>;

impl Share {
    pub(crate) fn part(add_to: impl FnOnce(&Tensor) -> Result<()> + 'static) -> Self {
        Self::Part(Box::new(add_to))
    }
}

impl From<Expr> for Share {
    fn from(share: Expr) -> Self {
        Self::Whole(share)
    }
}

impl From<Tensor> for Share {
    fn from(share: Tensor) -> Self {
        Self::Whole(share.into())
    }
}

/// The rules of one op, in the order of its operands. A rule that no operand needs is left out, and saves nothing.
#[derive(Default)]
pub(crate) struct Step(Vec<Arc<Edge>>);

impl Step {
    /// Adds the rule of one operand. It gets the result's gradient and the tensors that it `needs`.
    pub(crate) fn rule<const N: usize, S: Into<Share>>(
        self,
        input: Source<'_>,
        needs: [&Tensor; N],
        rule: impl Fn(&Tensor, [&Tensor; N]) -> Result<S> + Send + Sync + 'static,
    ) -> Self {
        self.joint(
            &[input],
            &needs,
            Box::new(move |gradient, saved, _| {
                Ok(vec![Some(rule(gradient, std::array::from_fn(|at| &saved[at]))?.into())])
            }),
        )
    }

    /// Adds one rule for several operands, whose gradients have work in common.
    pub(crate) fn joint(self, inputs: &[Source<'_>], needs: &[&Tensor], rule: Rule<Tensor>) -> Self {
        if inputs.iter().all(Option::is_none) {
            return self;
        }
        let on_tensors = move |gradient: &Expr, saved: &[Expr], wanted: &[bool]| {
            let saved = saved.iter().map(|value| value.clone().into_tensor()).collect::<Result<Vec<_>>>()?;
            rule(&gradient.clone().into_tensor()?, &saved, wanted)
        };
        self.lazy(inputs, needs.iter().map(|tensor| tensor.expr()).collect(), Box::new(on_tensors))
    }

    /// Adds a rule that takes expressions, for operands of which at least one needs a gradient.
    pub(super) fn lazy(mut self, inputs: &[Source<'_>], needs: Vec<Expr>, rule: Rule<Expr>) -> Self {
        let (inputs, saved) = (inputs.iter().map(|input| input.cloned()).collect(), needs.into_iter().map(Saved::new));
        self.0.push(Arc::new(Edge { inputs, saved: saved.collect(), rule }));
        self
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The op's result.
    pub(crate) fn giving(self, value: Tensor) -> Var {
        Var {
            node: (!self.is_empty() && value.dtype().is_float()).then(|| Node::of(&value, Kind::Stored, self)),
            value,
        }
    }
}

impl Node {
    pub(super) fn of(value: &Tensor, kind: Kind, step: Step) -> Arc<Self> {
        Self::new(value.shape(), value.dtype(), value.device(), kind, step)
    }

    pub(super) fn new(shape: &[usize], dtype: DType, device: &Device, kind: Kind, step: Step) -> Arc<Self> {
        Arc::new(Self {
            call: call::current().unwrap_or(("Var", Location::caller())),
            shape: shape.into(),
            dtype,
            device: device.clone(),
            kind,
            is_retained: AtomicBool::new(false),
            placement: Mutex::new(None),
            edges: Mutex::new(Some(step.0)),
        })
    }

    /// A number that no other live node has. It identifies the node, and never orders it.
    pub(super) fn identity(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

thread_local! {
    /// The edges that are waiting for the outermost drop of a node. With no destructor, it also serves a thread that is ending.
    static DOOMED: RefCell<ManuallyDrop<Option<Vec<Arc<Edge>>>>> = const { RefCell::new(ManuallyDrop::new(None)) };
}

impl Drop for Node {
    /// Drops the earlier nodes in a loop, since recursion could overflow the stack. A rule's closure may hold variables
    /// too, so each node that dies hands its edges to the loop that is already running.
    fn drop(&mut self) {
        let Some(edges) = self.edges.lock().take().filter(|edges| !edges.is_empty()) else { return };
        let is_outermost = DOOMED.with_borrow_mut(|doomed| {
            let was_idle = doomed.is_none();
            doomed.get_or_insert_default().extend(edges);
            was_idle
        });
        if is_outermost {
            let _end = OnExit(|| drop(DOOMED.with_borrow_mut(|doomed| doomed.take())));
            while let Some(edge) = DOOMED.with_borrow_mut(|doomed| doomed.as_mut()?.pop()) {
                drop(edge);
            }
        }
    }
}
