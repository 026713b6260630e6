//! Lowers the structure of an expression to a program of the IR, for `compile`. Programs are cached by that structure.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::{
    base::{
        cache::Cache,
        dtype::DType,
        error::{Result, bail},
        process::PerProcess,
        sync::Mutex,
    },
    ir::{
        Builder, Func, Program,
        split::{self, Cost, Part, Size},
    },
};

/// The most steps in all cached signatures. Each takes about 200 bytes, with its share of the program.
const MOST_CACHED_STEPS: usize = 1 << 16;

/// One term of an expression, without its tensor or its number. A list of steps is a *signature*, which decides the
/// program.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Step {
    /// The next input of the program: a tensor, a position or an argument.
    Input(DType),
    /// A number with this dtype. With `None`, it takes the dtype of the operands that it is combined with.
    Number(Option<DType>),
    /// A function, the number of its operands, and their steps.
    Apply(Func, u8, [u32; 4]),
    /// The step that is the result, and its dtype if it is a number that has none.
    Result(u32, Option<DType>),
}

pub(super) struct Lowered {
    pub program: Arc<Program>,
    /// For each scalar of the program, the step that supplies its number, and the dtype that the number is converted
    /// to.
    pub scalars: Vec<(usize, DType)>,
    size: Size,
    /// The program's parts, cached for each budget that it exceeds. There are only a few budgets.
    splits: Mutex<Vec<(Cost, Arc<[Part]>)>>,
}

impl Lowered {
    /// Checks the dtypes of a signature, and lowers it. `number` prints the number of a step, for an error.
    pub(super) fn of(signature: &[Step], number: &dyn Fn(usize) -> String) -> Result<Arc<Self>> {
        static KNOWN: PerProcess<Mutex<Cache<Step, Arc<Lowered>>>> =
            PerProcess::new(|| Mutex::new(Cache::new(MOST_CACHED_STEPS)));
        if let Some(known) = KNOWN.get().lock().get(signature) {
            return Ok(Arc::clone(known));
        }
        let lowering = Lowering { builder: Builder::default(), values: Vec::new(), scalars: Vec::new(), number };
        let lowered = Arc::new(lowering.run(signature)?);
        KNOWN.get().lock().insert(signature, Arc::clone(&lowered), signature.len());
        Ok(lowered)
    }

    /// The parts that the program is split into, or `None` if it fits one kernel.
    pub(super) fn parts(&self, budget: Cost) -> Option<Arc<[Part]>> {
        if self.size.fits(budget) {
            return None;
        }
        let mut splits = self.splits.lock();
        let at = splits.iter().position(|(known, _)| *known == budget).unwrap_or_else(|| {
            splits.push((budget, split::split(&self.program, budget).into()));
            splits.len() - 1
        });
        Some(Arc::clone(&splits[at].1))
    }
}

/// What a step was lowered to.
enum Value {
    Node(usize),
    /// A number with no dtype of its own, with one node for each dtype that it has been used as.
    Untyped(Vec<usize>),
}

struct Lowering<'a> {
    builder: Builder,
    values: Vec<Value>,
    scalars: Vec<(usize, DType)>,
    number: &'a dyn Fn(usize) -> String,
}

impl Lowering<'_> {
    fn run(mut self, signature: &[Step]) -> Result<Lowered> {
        for (at, &step) in signature.iter().enumerate() {
            let value = match step {
                Step::Input(dtype) => Value::Node(self.builder.input(dtype)),
                Step::Number(Some(dtype)) => Value::Node(self.scalar(at, dtype)),
                Step::Number(None) => Value::Untyped(Vec::new()),
                Step::Apply(func, count, operands) => Value::Node(self.apply(func, &operands[..count.into()])?),
                Step::Result(step, dtype) => {
                    let result = self.node(step as usize, dtype)?;
                    let program = self.builder.finish(result).program;
                    return Ok(Lowered {
                        size: Size::of(&program),
                        program,
                        scalars: self.scalars,
                        splits: Mutex::default(),
                    });
                }
            };
            self.values.push(value);
        }
        unreachable!("a signature ends with its result")
    }

    fn scalar(&mut self, step: usize, dtype: DType) -> usize {
        self.scalars.push((step, dtype));
        self.builder.scalar(0, dtype)
    }

    /// The node of a step. A loose number takes `dtype`.
    fn node(&mut self, step: usize, dtype: Option<DType>) -> Result<usize> {
        let (met, dtype) = match (&self.values[step], dtype) {
            (&Value::Node(node), _) => return Ok(node),
            (Value::Untyped(met), Some(dtype)) => (met, dtype),
            (Value::Untyped(_), None) => bail!(
                DType,
                "nothing tells the dtype of {}; give it one with `Expr::from(number).to_dtype(..)`",
                (self.number)(step)
            ),
        };
        if let Some(&node) = met.iter().find(|&&node| self.builder.dtype(node) == dtype) {
            return Ok(node);
        }
        let (mut met, node) = (met.clone(), self.scalar(step, dtype));
        met.push(node);
        self.values[step] = Value::Untyped(met);
        Ok(node)
    }

    fn apply(&mut self, func: Func, operands: &[u32]) -> Result<usize> {
        let masks = usize::from(func == Func::Where);
        let known = operands[masks..].iter().find_map(|&step| match self.values[step as usize] {
            Value::Node(node) => Some(self.builder.dtype(node)),
            Value::Untyped(_) => None,
        });
        let dtype = known.or(if let Func::To(dtype) = func { Some(dtype) } else { None });
        let node =
            |(at, &step): (usize, &u32)| self.node(step as usize, if at < masks { Some(DType::Bool) } else { dtype });
        let nodes = operands.iter().enumerate().map(node).collect::<Result<SmallVec<[_; 4]>>>()?;
        self.builder.apply(func, &nodes)
    }
}
