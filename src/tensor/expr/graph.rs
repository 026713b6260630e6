//! The terms (nodes) of an expression, and their traversal. Clones share their terms, so an expression is a directed
//! acyclic graph of any depth.
//!
//! Nothing here recurses, so no depth overflows the stack.

use std::{any::Any, fmt, sync::Arc};

use foldhash::HashMap;
use smallvec::SmallVec;

use super::Expr;
use crate::{
    base::{dtype::DType, error::Result, layout::Layout, literal::Literal},
    ir::{Func, Variable},
    tensor::Tensor,
};

/// What a higher layer has attached to a tensor in an expression. Running the expression ignores it.
pub(crate) type Tag = Arc<dyn Any + Send + Sync>;

pub(crate) enum Term {
    Tensor(Tensor, Option<Tag>),
    /// Each element's position in this layout, as an i64.
    Position(Layout),
    /// A Rust number, which takes the dtype of the operands that it is combined with.
    Literal(Literal),
    /// Like a literal, but its value is read when the expression runs, and again in each replay.
    Variable(Variable),
    /// A constant with exactly these bits and this dtype.
    Element(u64, DType),
    /// The input of a function that is applied to each result of a reduction.
    Argument(DType),
    Apply(Func, SmallVec<[Expr; 4]>),
}

impl Drop for Term {
    /// Drops the operands in a loop, since recursion could overflow the stack. Each term that dies with this one is
    /// emptied first.
    fn drop(&mut self) {
        let Self::Apply(_, operands) = self else { return };
        while let Some(Expr { root: operand }) = operands.pop() {
            if matches!(*operand, Self::Apply(..))
                && let Some(Self::Apply(_, inner)) = &mut Arc::into_inner(operand)
            {
                operands.append(inner);
            }
        }
    }
}

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tensor(tensor, _) => write!(f, "{}{:?}", tensor.dtype(), tensor.shape()),
            Self::Literal(literal) => literal.fmt(f),
            Self::Variable(variable) => variable.get().fmt(f),
            Self::Apply(func, _) => write!(f, "{func:?}"),
            Self::Position(_) | Self::Element(..) | Self::Argument(_) => f.write_str(".."),
        }
    }
}

impl Expr {
    pub(crate) fn of(term: Term) -> Self {
        Self { root: Arc::new(term) }
    }

    pub(crate) fn term(&self) -> &Term {
        &self.root
    }

    /// Whether no other expression has this one's last term.
    pub(crate) fn is_unshared(&self) -> bool {
        Arc::strong_count(&self.root) == 1
    }

    /// The term's address, if it may be reached along several paths. Inputs get `None`, since they are matched by their
    /// storage and layout.
    fn shared_address(&self) -> Option<usize> {
        let is_input = matches!(self.term(), Term::Tensor(..) | Term::Position(_));
        (!is_input && Arc::strong_count(&self.root) > 1).then(|| Arc::as_ptr(&self.root).addr())
    }

    /// Folds the graph bottom-up: calls `visit` with each term and the values of its operands, and returns the root's
    /// value.
    ///
    /// Operands come before their users, from left to right. A shared term is visited once, unless it is an input.
    pub(crate) fn fold<'a, T: Clone>(&'a self, mut visit: impl FnMut(&'a Self, &[T]) -> Result<T>) -> Result<T> {
        // `path` has the current term's ancestors, each with its next operand. `values` has their finished operands.
        let (mut path, mut values) = (SmallVec::<[_; 16]>::new(), SmallVec::<[T; 16]>::new());
        let (mut shared, mut current) = (HashMap::<usize, T>::default(), (self, 0));
        loop {
            let (expr, next) = current;
            let operands: &[Self] = if let Term::Apply(_, operands) = expr.term() { operands } else { &[] };
            if let Some(operand) = operands.get(next) {
                current.1 += 1;
                match operand.shared_address().and_then(|address| shared.get(&address)) {
                    Some(value) => values.push(value.clone()),
                    None => path.push(std::mem::replace(&mut current, (operand, 0))),
                }
                continue;
            }
            let first = values.len() - operands.len();
            let value = visit(expr, &values[first..])?;
            let Some(user) = path.pop() else { return Ok(value) };
            if let Some(address) = expr.shared_address() {
                shared.insert(address, value.clone());
            }
            values.truncate(first);
            values.push(value);
            current = user;
        }
    }
}
