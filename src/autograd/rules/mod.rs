//! The ops of variables. Each calls the tensor's op, so it has the same bits and errors, and gives a rule for each operand.
//! In a rule, `g` is the gradient of the result `out`, and `x` and `y` are the operands. `docs/gradients.md` lists the formulas,
//! whose bits are part of the contract.

mod elementwise;
pub(super) mod groups;
mod indexing;
mod products;
mod reductions;
mod scatters;
mod views;

pub(super) use self::{elementwise::elementwise, scatters::Scatter};
pub(crate) use self::{
    indexing::positions,
    products::{as_rows, product},
    reductions::Kind as ReductionKind,
};
use super::{Step, Var};
use crate::{
    base::error::Result,
    observe::call::named,
    tensor::{Tensor, expr::Expr},
};

/// A tensor of floats in the dtype that rules compute in: f32 for f16 and bf16, and otherwise its own.
pub(crate) fn wide(tensor: &Tensor) -> Expr {
    if tensor.dtype().is_narrow() { tensor.expr().to_dtype(tensor.dtype().working()) } else { tensor.expr() }
}

impl Var {
    /// The public call `op`, whose only differentiable operand is this one. `rule` needs no saved tensor.
    #[track_caller]
    fn linear_map(
        &self,
        op: &'static str,
        forward: impl FnOnce(&Tensor) -> Result<Tensor>,
        rule: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Result<Self> {
        named(op, || {
            let out = forward(&self.value)?;
            Ok(Step::default().rule(self.source(), [], move |g, []| rule(g)).giving(out))
        })
    }
}
