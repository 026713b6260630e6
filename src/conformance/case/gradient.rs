//! The case format's `grad`. No step asks for tracking, so it runs the steps that depend on `wrt` again, on variables.

use std::collections::HashMap;

use serde_json::Value;

use super::{Failure, Item, Scope, fields::Fields};
use crate::{
    autograd::{SparseVar, Var, VarExpr},
    base::error::error,
    observe::copies,
};

/// The name of the value that a step makes or writes to, and whether it writes.
fn target(step: &Value) -> (&str, bool) {
    let is_write = step["op"].as_str().is_some_and(|op| op.ends_with('_'));
    (step[if is_write { "x" } else { "let" }].as_str().unwrap_or_default(), is_write)
}

/// The texts of a step that may name earlier values.
fn operands(step: &Value) -> impl Iterator<Item = &str> {
    let fields =
        step.as_object().into_iter().flatten().filter(|(field, _)| !["op", "let", "data"].contains(&&field[..]));
    fields
        .flat_map(|(_, value)| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice))
        .filter_map(Value::as_str)
}

fn unsupported(why: std::fmt::Arguments<'_>) -> Failure {
    error!(Unsupported, "{why}").in_op("grad").into()
}

impl Item<Var> {
    fn of(item: &Item) -> Self {
        match item {
            Item::Dense(tensor) => Self::Dense(Var::constant(tensor)),
            Item::Sparse(tensor) => Self::Sparse(SparseVar::constant(tensor)),
            Item::Lazy(expr) => Self::Lazy(expr.clone()),
        }
    }

    fn requires_grad(&self) -> bool {
        match self {
            Self::Dense(variable) => variable.requires_grad(),
            Self::Sparse(variable) => variable.requires_grad(),
            Self::Lazy(expr) => VarExpr::from(expr).requires_grad(),
        }
    }
}

/// The steps of a case so far, on variables.
struct Tracked<'a> {
    scope: Scope<'a, Var>,
    /// The names that have no gradient, and why. That is an error only if the result needs one of them.
    lost: HashMap<String, Failure>,
}

impl Scope<'_> {
    pub(super) fn gradient(&self, step: &Fields<'_>) -> Result<Item, Failure> {
        let (of, wrt): (&str, &str) = (step.get("of")?, step.get("wrt")?);
        let (result, _) = (self.dense(of)?, self.item(wrt)?);
        if !result.dtype().is_float() {
            return Err(error!(DType, "`{of}` is {}, and only floats have gradients", result.dtype())
                .in_op("grad")
                .into());
        }
        if result.numel() != 1 {
            return Err(error!(Shape, "`{of}` has shape {:?}, and must have one element", result.shape())
                .in_op("grad")
                .into());
        }
        let (tracked, leaf) = copies::ignore(|| self.tracking(wrt))?;
        tracked.lost.get(of).cloned().map_or(Ok(()), Err)?;
        let result = tracked.scope.dense(of)?;
        let gradients = result.requires_grad().then(|| result.backward()).transpose()?;
        Ok(match leaf {
            Item::Sparse(leaf) => {
                let zeros = || copies::ignore(|| leaf.value().with_values(0));
                let found = gradients.map(|all| copies::ignore(|| all.get_sparse(&leaf))).transpose()?;
                Item::Sparse(found.flatten().map_or_else(zeros, Ok)?)
            }
            Item::Dense(leaf) => Item::Dense(
                gradients
                    .and_then(|all| Some(all.get(&leaf)?.alias()))
                    .map_or_else(|| leaf.value().zeros_like(), Ok)?,
            ),
            Item::Lazy(_) => unreachable!("an expression is no leaf"),
        })
    }

    /// Runs the steps again, with `wrt` as a new variable from its last change on. Returns that variable too.
    fn tracking(&self, wrt: &str) -> Result<(Tracked<'_>, Item<Var>), Failure> {
        let start = self.history.iter().rposition(|step| target(step).0 == wrt).unwrap_or_default();
        let made_at = self.history.iter().rposition(|step| target(step) == (wrt, false)).unwrap_or_default();
        // The values that do not depend on `wrt` serve as they are, unless a later step may have overwritten them.
        let mut fresh =
            self.history[start + 1..].iter().any(|step| target(step).1).then(|| Scope::new(self.device, self.folder));
        let scope = Scope {
            device: self.device,
            folder: self.folder,
            items: Vec::new(),
            history: Vec::new(),
            gradients: Vec::new(),
        };
        let mut gradients = self.gradients.iter();
        let (mut tracked, mut made, mut leaf) = (Tracked { scope, lost: HashMap::new() }, self.items.iter(), None);
        for (at, step) in self.history.iter().enumerate() {
            let (name, is_write) = target(step);
            // An earlier gradient may have gone into an update of `wrt`, and is a constant.
            let outcome = if at < start && step["op"] == "grad" { None } else { tracked.run(step) };
            let plain = match &mut fresh {
                // Computing each earlier gradient again would take exponential time.
                Some(fresh) if step["op"] == "grad" => {
                    fresh.items.extend(gradients.next().map(Item::copied).transpose()?.map(|item| (name.into(), item)));
                    fresh.items.last()
                }
                Some(fresh) => fresh.run(step).map(|_| fresh.items.last().filter(|_| !is_write))?,
                None => {
                    if is_write {
                        None
                    } else {
                        made.next()
                    }
                }
            };
            tracked.bind(name, outcome.or(plain.map(|(_, item)| Ok(Item::of(item)))));
            if at == start {
                let new = match tracked.scope.item(wrt)? {
                    Item::Dense(value) => {
                        Var::new(value.value().alias()).map(|new| [new.clone(), new].map(Item::Dense))?
                    }
                    Item::Sparse(value) => {
                        SparseVar::new(value.value().clone()).map(|new| [new.clone(), new].map(Item::Sparse))?
                    }
                    Item::Lazy(_) => return Err(Failure::case(format!("`{wrt}` is lazy, and a tensor is needed"))),
                };
                let [kept, bound] = new;
                tracked.bind(wrt, Some(Ok(bound)));
                leaf = Some(kept);
            } else if at == made_at {
                let why = error!(
                    Gradient,
                    "the result uses `{wrt}` as it was before `{}` wrote to it",
                    self.history[start]["op"].as_str().unwrap_or_default()
                );
                tracked.bind(wrt, Some(Err(why.in_op("grad").into())));
            }
        }
        Ok((tracked, leaf.expect("a step has made every value")))
    }
}

impl Tracked<'_> {
    fn bind(&mut self, name: &str, outcome: Option<Result<Item<Var>, Failure>>) {
        match outcome {
            Some(Ok(item)) => {
                self.lost.remove(name);
                self.scope.items.push((name.into(), item));
            }
            Some(Err(failure)) => _ = self.lost.insert(name.into(), failure),
            None => {}
        }
    }

    /// Runs a step, or gives `None` if none of its operands depends on the variable.
    fn run(&mut self, step: &Value) -> Option<Result<Item<Var>, Failure>> {
        let (op, (name, is_write)) = (step["op"].as_str().unwrap_or_default(), target(step));
        let lost = operands(step).find_map(|operand| self.lost.get(operand)).cloned();
        let is_tracked =
            lost.is_some() || operands(step).any(|name| self.scope.item(name).is_ok_and(Item::requires_grad));
        if is_write && let Ok(written) = self.scope.dense(name).map(Var::detach) {
            // A write becomes an op that gives a new value, which other views of the storage would not show.
            for (other, item) in &self.scope.items {
                if matches!(item, Item::Dense(view) if other != name && view.shares_storage(&written) && (is_tracked || view.requires_grad()))
                {
                    self.lost.insert(
                        other.clone(),
                        unsupported(format_args!("`{other}` was written to through another view, `{name}`")),
                    );
                }
            }
        }
        is_tracked.then(|| match (lost, op) {
            (Some(failure), _) => Err(failure),
            (_, "grad") => {
                Err(unsupported(format_args!("`{name}` is a gradient, and there are no second derivatives")))
            }
            _ if is_write => self.written(op.trim_end_matches('_'), name, &Fields::new(step)?),
            _ => self.scope.apply(op, &Fields::new(step)?),
        })
    }

    /// What `x` holds after a write, as a new variable.
    fn written(&mut self, op: &str, name: &str, step: &Fields<'_>) -> Result<Item<Var>, Failure> {
        // The write itself follows, and must not reach what the tape has saved.
        let x = self.scope.dense(name)?.copy()?;
        self.scope.items.push((name.into(), Item::Dense(x.clone())));
        match op {
            "copy" | "fill" => Ok(Item::Dense(x.masked_fill(true, self.scope.other(x.dtype(), step)?)?)),
            "matmul" | "uniform" | "normal" => Err(unsupported(format_args!("`{op}_` has no gradient"))),
            _ => self.scope.apply(op, step),
        }
    }
}
