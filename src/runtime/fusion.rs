//! Fuses consecutive elementwise ops of a recording into one, when the capture ends.
//!
//! An eager op must store its result, since the caller may read it later. A recording knows every later read, so a result
//! that only the next op reads can stay in a register. Each step of a program rounds to its dtype whether or not it is
//! stored, so no bit changes.

use std::sync::Arc;

use foldhash::HashSet;
use smallvec::SmallVec;

use super::recording::{Step, Tape};
use crate::{
    base::error::Result,
    ir::{
        Builder, Elementwise, Function, Op, Operand, Program, Source, View,
        split::{Cost, Size},
    },
};

/// The most primitives in a fused op. A longer one would save little more, and take longer to compile.
const MOST_STEPS: usize = 64;

/// An elementwise op whose slots are indices in the tape's list of buffers.
struct Map {
    dst: Operand,
    sources: Vec<Operand>,
    function: Function,
}

/// Replaces each run of the tape's steps that can be fused by one step.
pub(super) fn fuse(tape: &mut Tape) -> Result<()> {
    let budget = tape.device.target().budget();
    let budget = Cost { steps: budget.steps.min(MOST_STEPS), ..budget };
    let (is_read_later, mut programs) = (results_read_after_next_step(tape), HashSet::default());
    let mut steps = std::mem::take(&mut tape.steps).into_iter().enumerate().peekable();
    while let Some((mut last, step)) = steps.next() {
        let (mut map, first) = (Map::of(&step), last);
        while let Some((current, (_, next))) = map.as_ref().zip(steps.peek())
            && let Some(next) = Map::of(next)
            && (!is_read_later[last] || next.dst == current.dst)
            && let Some(both) = current.then(&next, tape, budget)
        {
            (map, last) = (Some(both), last + 1);
            steps.next();
        }
        let step = match map.filter(|_| last > first) {
            Some(map) => map.into_step(tape, &mut programs)?,
            None => step,
        };
        tape.steps.push(step);
    }
    Ok(())
}

/// For each elementwise step, whether its result may be read after the step that follows it.
fn results_read_after_next_step(tape: &Tape) -> Vec<bool> {
    // Going backwards, `is_live` tells for each buffer whether its present content may still be read.
    let mut is_live: Vec<_> = tape.held.iter().map(|held| !held.is_temporary()).collect();
    let mut is_read = vec![true; tape.steps.len()];
    for (at, step) in tape.steps.iter().enumerate().skip(1).rev() {
        // An elementwise op's destination has the first slot.
        is_read[at - 1] = is_live[tape.steps[at - 1].places[0]];
        step.places.iter().for_each(|&place| is_live[place] = true);
        step.reallocated.iter().for_each(|&place| is_live[place] = false);
    }
    is_read
}

impl Map {
    fn of(step: &Step) -> Option<Self> {
        let (operands, program) = step.plan.op.as_map()?;
        let mut operands = operands.iter().map(|Operand { layout, elements }| Operand {
            layout: layout.clone(),
            elements: elements.map(|(slot, dtype)| (step.places[slot], dtype)),
        });
        let function = Function { program: Arc::clone(program), scalars: step.numbers.clone() };
        Some(Self { dst: operands.next()?, sources: operands.collect(), function })
    }

    /// This op followed by `next`, as one op that does not store this one's result. It is `None` unless `next` reads
    /// that result just as it was written, and the two make one valid op within the budget.
    fn then(&self, next: &Self, tape: &Tape, budget: Cost) -> Option<Self> {
        let mut reads = next.sources.iter().filter(|source| source.slot() == self.dst.slot());
        if !next.sources.contains(&self.dst) || reads.any(|source| *source != self.dst) {
            return None;
        }
        let (mut builder, mut sources, mut nodes) = (Builder::default(), Vec::new(), Vec::new());
        let mut input = |builder: &mut Builder, source: &Operand| {
            let at = sources.iter().position(|known| known == source).unwrap_or_else(|| {
                sources.push(source.clone());
                nodes.push(builder.input(source.dtype()));
                nodes.len() - 1
            });
            nodes[at]
        };
        let inputs: Vec<_> = self.sources.iter().map(|source| input(&mut builder, source)).collect();
        let between = builder.inline(&self.function, &inputs);
        let node = |source: &Operand| if *source == self.dst { between } else { input(&mut builder, source) };
        let inputs: Vec<_> = next.sources.iter().map(node).collect();
        let result = builder.inline(&next.function, &inputs);
        let function = builder.finish(result);

        // `next` may write over this op's sources, which were free once this op was done.
        let dst = &tape.held[next.dst.slot()?].buffer;
        let is_safe = |source: &Operand| match source.slot().map(|place| &tape.held[place].buffer) {
            Some(buffer) if buffer.is(dst) => *source == next.dst,
            Some(buffer) => !buffer.aliases(0..buffer.bytes(), dst, 0..dst.bytes()),
            None => true,
        };
        let positions = sources.iter().filter(|source| source.elements.is_none()).count();
        let is_valid = sources.iter().all(is_safe) && positions <= 1 && Size::of(&function.program).fits(budget);
        is_valid.then(|| Self { dst: next.dst.clone(), sources, function })
    }

    /// Plans the op. Equal programs are shared through `programs`, since plans and interpreters are cached by address.
    fn into_step(mut self, tape: &Tape, programs: &mut HashSet<Arc<Program>>) -> Result<Step> {
        match programs.get(&self.function.program) {
            Some(known) => self.function.program = Arc::clone(known),
            None => drop(programs.insert(Arc::clone(&self.function.program))),
        }
        let (mut operands, mut places) = (Vec::new(), SmallVec::<[usize; 8]>::new());
        for Operand { layout, elements } in [&self.dst].into_iter().chain(&self.sources) {
            operands.push(match *elements {
                Some((place, dtype)) => Source::View(View::new(&tape.held[place].buffer, layout, dtype)),
                None => Source::Position(layout),
            });
            // An op's slots are its distinct buffers, in the order of its operands.
            places.extend(elements.map(|(place, _)| place).filter(|place| !places.contains(place)));
        }
        let values = Elementwise::new(&self.function, &operands[1..], self.dst.layout.shape());
        let op = Op::map(operands[0].view().expect("a destination is a view"), values);
        let plan = tape.device.plan(&op, &op.parts())?.expect("only a sparse product has lists");
        Ok(Step::new(plan, places, self.function.scalars.clone()))
    }
}
