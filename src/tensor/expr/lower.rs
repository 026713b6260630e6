//! Lowers the structure of an expression to a program of the IR, for `compile`. Programs are cached by that structure.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::{
    base::{
        cache::Cache,
        dtype::DType,
        error::{Result, bail},
        literal::Conversion,
        process::PerProcess,
        sync::Mutex,
    },
    ir::{
        Builder, Formula, Func, Program,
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
    /// As `Number(None)`, but a comparison allows for a number outside an integer dtype's range, at the cost of a few steps.
    Unbounded,
    /// A function, the number of its operands, and their steps.
    Apply(Func, u8, [u32; 4]),
    /// A mask and the two numbers that it chooses between. The choice takes a dtype as a number does, or else this one.
    Choice([u32; 3], DType),
    /// The step that is the result, and its dtype if it is a number that has none.
    Result(u32, Option<DType>),
}

pub(super) struct Lowered {
    pub program: Arc<Program>,
    /// For each scalar of the program, the step that supplies its number, and how that is converted.
    pub scalars: Vec<(usize, Conversion)>,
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
    /// A number with no dtype of its own, with a node for each conversion of it so far.
    Untyped {
        is_unbounded: bool,
        nodes: Vec<(Conversion, usize)>,
    },
    /// A [`Step::Choice`], with the node of its mask.
    Choice {
        mask: usize,
        numbers: [usize; 2],
        otherwise: DType,
    },
}

struct Lowering<'a> {
    builder: Builder,
    values: Vec<Value>,
    scalars: Vec<(usize, Conversion)>,
    number: &'a dyn Fn(usize) -> String,
}

impl Lowering<'_> {
    fn run(mut self, signature: &[Step]) -> Result<Lowered> {
        for (at, &step) in signature.iter().enumerate() {
            let value = match step {
                Step::Input(dtype) => Value::Node(self.builder.input(dtype)),
                Step::Number(Some(dtype)) => Value::Node(self.scalar(at, Conversion::To(dtype))),
                Step::Number(None) | Step::Unbounded => {
                    Value::Untyped { is_unbounded: step == Step::Unbounded, nodes: Vec::new() }
                }
                Step::Apply(func, count, operands) => Value::Node(self.apply(func, &operands[..count.into()])?),
                Step::Choice([mask, if_true, if_false], otherwise) => {
                    let mask = self.node(mask as usize, Some(Conversion::To(DType::Bool)))?;
                    Value::Choice { mask, numbers: [if_true as usize, if_false as usize], otherwise }
                }
                Step::Result(step, dtype) => {
                    let result = self.node(step as usize, dtype.map(Conversion::To))?;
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

    fn scalar(&mut self, step: usize, conversion: Conversion) -> usize {
        self.scalars.push((step, conversion));
        self.builder.scalar(0, conversion.dtype())
    }

    /// The node of a step. A number with no dtype goes through `conversion`.
    fn node(&mut self, step: usize, conversion: Option<Conversion>) -> Result<usize> {
        let (nodes, conversion) = match (&self.values[step], conversion) {
            (&Value::Node(node), _) => return Ok(node),
            (&Value::Choice { mask, numbers: [if_true, if_false], otherwise }, _) => {
                let conversion = conversion.or(Some(Conversion::To(otherwise)));
                let operands = [mask, self.node(if_true, conversion)?, self.node(if_false, conversion)?];
                return self.builder.apply(Func::Where, &operands);
            }
            (Value::Untyped { nodes, .. }, Some(conversion)) => (nodes, conversion),
            (Value::Untyped { .. }, None) => bail!(
                DType,
                "nothing tells the dtype of {}; give it one with `Expr::from(number).to_dtype(..)`",
                (self.number)(step)
            ),
        };
        if let Some(&(_, node)) = nodes.iter().find(|(known, _)| *known == conversion) {
            return Ok(node);
        }
        let node = self.scalar(step, conversion);
        if let Value::Untyped { nodes, .. } = &mut self.values[step] {
            nodes.push((conversion, node));
        }
        Ok(node)
    }

    fn apply(&mut self, func: Func, operands: &[u32]) -> Result<usize> {
        let masks = usize::from(func == Func::Where);
        let known = operands[masks..].iter().find_map(|&step| match self.values[step as usize] {
            Value::Node(node) => Some(self.builder.dtype(node)),
            _ => None,
        });
        let of_choices = operands[masks..].iter().filter_map(|&step| match self.values[step as usize] {
            Value::Choice { otherwise, .. } => Some(otherwise),
            _ => None,
        });
        let number = operands.iter().enumerate().find_map(|(at, &step)| match self.values[step as usize] {
            Value::Untyped { is_unbounded, .. } => Some((at, is_unbounded)),
            Value::Choice { numbers, .. } => Some((
                at,
                numbers.iter().any(|&number| matches!(self.values[number], Value::Untyped { is_unbounded: true, .. })),
            )),
            Value::Node(_) => None,
        });
        let dtype = known.or(if let Func::To(dtype) = func { Some(dtype) } else { None });
        let conversion = match (dtype, number) {
            (Some(dtype), Some((_, is_unbounded))) => Some(conversion(func, dtype, is_unbounded)),
            _ => dtype.or(of_choices.max_by_key(|dtype| dtype.is_float())).map(Conversion::To),
        };
        let node = |(at, &step): (usize, &u32)| {
            self.node(step as usize, if at < masks { Some(Conversion::To(DType::Bool)) } else { conversion })
        };
        let mut nodes = operands.iter().enumerate().map(node).collect::<Result<SmallVec<[_; 4]>>>()?;
        match (conversion, number) {
            (
                Some(Conversion::Operand(dtype) | Conversion::Factor(dtype) | Conversion::Parameter(dtype)),
                Some((at, _)),
            ) => {
                nodes[1 - at] = self.builder.apply(Func::To(DType::F32), &[nodes[1 - at]])?;
                let result = self.builder.apply(func, &nodes)?;
                if func.compares() { Ok(result) } else { self.builder.apply(Func::To(dtype), &[result]) }
            }
            (Some(Conversion::Clamped(dtype)), Some((at, _))) => {
                // Every element compares with a number outside its range as 0 does with that number's side.
                let zero = self.builder.constant(0, DType::I32);
                let mut sides = [zero; 2];
                sides[at] = self.node(operands[at] as usize, Some(Conversion::Side(dtype)))?;
                let is_inside = self.builder.apply(Func::Eq, &sides)?;
                let (inside, outside) = (self.builder.apply(func, &nodes)?, self.builder.apply(func, &sides)?);
                self.builder.apply(Func::Where, &[is_inside, inside, outside])
            }
            _ => self.builder.apply(func, &nodes),
        }
    }
}

/// How a number is converted where `func` combines it with a value of `dtype`.
fn conversion(func: Func, dtype: DType, is_unbounded: bool) -> Conversion {
    let is_half = dtype.is_float() && dtype.is_narrow();
    match func {
        Func::Mul | Func::Div if is_half => Conversion::Factor(dtype),
        Func::Add | Func::Sub | Func::Minimum | Func::Maximum | Func::AtLeast | Func::AtMost | Func::Maths(_)
            if is_half =>
        {
            Conversion::Operand(dtype)
        }
        Func::Formula(Formula::Elu | Formula::LeakyRelu) if is_half => Conversion::Parameter(dtype),
        Func::Formula(formula) if is_half && formula.rounds() => Conversion::Factor(dtype),
        _ if func.compares() && is_half => Conversion::Operand(dtype),
        _ if func.compares() && is_unbounded && !dtype.is_float() => Conversion::Clamped(dtype),
        _ => Conversion::To(dtype),
    }
}
