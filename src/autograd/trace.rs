//! Puts the steps of an expression on the tape, when it runs. Each step gets a node as if it had run alone, so its gradient has
//! the bits of those steps.

use std::sync::Arc;

use super::{
    Share, Step, rules,
    tape::{Kind, Node},
};
use crate::{
    base::{
        dtype::DType,
        error::Result,
        layout::{self, PerDim},
    },
    ir::Func,
    runtime::{Device, capture},
    tensor::{
        Tensor,
        expr::{Expr, Tag, Term},
    },
};

/// A rule computes a value again from its terms if it has no more than these. A larger one is stored, and so is its gradient.
/// That keeps the cost of the backward pass linear in the size of the expression.
const MOST_TERMS: usize = 24;

/// A part of an expression.
#[derive(Clone)]
pub(super) struct Traced {
    /// The part with no nodes attached, and with each `Scalar` fixed at its present value.
    value: Expr,
    pub shape: PerDim<usize>,
    pub node: Option<Arc<Node>>,
    terms: usize,
}

pub(super) fn node_of(tag: &Option<Tag>) -> Option<Arc<Node>> {
    tag.clone()?.downcast().ok()
}

/// The device of a variable in the expression that requires a gradient, if there is one.
pub(super) fn tracked_on(expr: &Expr) -> Option<&Device> {
    let found = expr.fold(|part, operands: &[Option<&Device>]| match part.term() {
        Term::Tensor(tensor, Some(_)) => Ok(Some(tensor.device())),
        _ => Ok(operands.iter().find_map(|&device| device)),
    });
    found.ok().flatten()
}

impl Traced {
    /// Traces an expression that has just run. `result` has its values, if they were stored.
    pub(super) fn of(expr: &Expr, result: Option<&Tensor>, device: &Device) -> Result<Self> {
        expr.fold(|part, operands: &[Self]| {
            let leaf = |value: Expr, shape: &[usize], node| Ok(Self { value, shape: shape.into(), node, terms: 1 });
            match part.term() {
                Term::Tensor(tensor, tag) => leaf(tensor.expr(), tensor.shape(), node_of(tag)),
                Term::Position(layout) => leaf(part.clone(), layout.shape(), None),
                // Nothing can set a scalar during a capture, and each replay must read it again.
                Term::Variable(variable) if !capture::is_on() => leaf(Expr::literal(variable.get()), &[], None),
                &Term::Apply(func, _) => {
                    Self::applied(func, operands.into(), result.filter(|_| std::ptr::eq(part, expr)), device)
                }
                _ => leaf(part.clone(), &[], None),
            }
        })
    }

    fn applied(func: Func, mut operands: Vec<Self>, result: Option<&Tensor>, device: &Device) -> Result<Self> {
        let tracked = operands.iter().find_map(|operand| operand.node.clone());
        let rules = Vec::from_iter(
            (0..operands.len())
                .filter_map(|side| Some((operands[side].node.clone()?, rules::elementwise(func, side)?))),
        );
        let dtype = tracked.as_ref().map_or(DType::Bool, |node| node.dtype);
        let needs = |name| rules.iter().any(|(_, rule)| rule.needs.contains(&name));
        for (operand, name) in operands.iter_mut().zip(if func == Func::Where { &["mask"][..] } else { &["x", "y"] }) {
            if needs(*name) {
                operand.shorten(if func == Func::Where { DType::Bool } else { dtype }, device)?;
            }
        }
        let mut this = Self {
            value: Expr::of(Term::Apply(func, operands.iter().map(|operand| operand.value.clone()).collect())),
            shape: operands
                .iter()
                .try_fold(PerDim::new(), |shape, operand| layout::broadcast(&shape, &operand.shape))?,
            node: None,
            terms: operands.iter().fold(1, |terms: usize, operand| terms.saturating_add(operand.terms)),
        };
        if func == Func::To(dtype) && result.is_none() {
            return Ok(Self { node: tracked, ..this });
        }
        let kind = if result.is_none() && this.terms <= MOST_TERMS { Kind::Fused } else { Kind::Stored };
        match result {
            Some(result) => this.value = result.expr(),
            None if needs("out") => this.shorten(dtype, device)?,
            None => {}
        }
        let (own, mut step) = (if let Func::To(to) = func { to } else { dtype }, Step::default());
        // A rule must compare a number as the op did, after rounding it. A factor may lie outside the dtype, and stays whole.
        let rounds = matches!(func, Func::Minimum | Func::Maximum | Func::AtLeast | Func::AtMost | Func::Maths(_));
        let widened = |value: &Expr| {
            value.clone().to_dtype(if rounds { dtype } else { dtype.working() }).to_dtype(dtype.working())
        };
        for (input, rule) in rules {
            let value = |name: &&str| match *name {
                "mask" => operands[0].value.clone(),
                "x" => widened(&operands[0].value),
                "y" => widened(&operands[1].value),
                _ => this.value.clone().to_dtype(dtype.working()),
            };
            let share = move |gradient: &Expr, saved: &[Expr], _: &[bool]| {
                let gradient =
                    if own.is_narrow() { gradient.clone().to_dtype(own.working()) } else { gradient.clone() };
                Ok(vec![Some(Share::Whole((rule.formula)(gradient, saved)))])
            };
            step = step.lazy(&[Some(&input)], rule.needs.iter().map(value).collect(), Box::new(share));
        }
        this.node = (!step.is_empty()).then(|| Node::new(&this.shape, own, device, kind, step));
        Ok(this)
    }

    /// Stores the values if the expression is too large to compute again.
    fn shorten(&mut self, dtype: DType, device: &Device) -> Result<()> {
        if self.terms > MOST_TERMS {
            self.value = Tensor::generate(&self.shape[..], device, |_| Ok(self.value.clone().to_dtype(dtype)))?.into();
            self.terms = 1;
        }
        Ok(())
    }

    /// The values of a tracked part, for a rule to save.
    pub(super) fn for_saving(&mut self, node: &Node) -> Result<Expr> {
        self.shorten(node.dtype, &node.device).map(|()| self.value.clone())
    }
}
