//! What both compilers need from a user's source: the exact helpers that it names, and its lines for an error.

use std::collections::BTreeSet;

use crate::{
    base::{
        dtype::DType,
        error::{Error, error},
    },
    ir::{
        Builder, Func, Maths, Program,
        custom::{Text, Texts},
    },
};

/// The most letters of a line in an error.
const SHOWN: usize = 200;

/// A function such as `exact_add_f32`, which is one of the library's own ops.
pub(crate) struct Helper {
    pub name: String,
    pub program: Program,
}

pub(crate) fn is_in_identifier(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

/// Only those that are named, since each costs time to compile. The compiler reports any other name.
pub(crate) fn helpers(Texts { header, body }: &Texts) -> Vec<Helper> {
    let words = header.iter().chain(body).flat_map(|text| text.code.split(|letter| !is_in_identifier(letter)));
    words.collect::<BTreeSet<_>>().into_iter().filter_map(helper).collect()
}

fn helper(name: &str) -> Option<Helper> {
    use Func::*;
    const BINARY: [Func; 12] = [Add, Sub, Mul, Div, Minimum, Maximum, Eq, Ne, Lt, Le, Gt, Ge];
    const UNARY: [Func; 7] = [Neg, Abs, Sqrt, Floor, Ceil, Round, IsNan];

    let working =
        |name: &str| DType::ALL.iter().copied().find(|dtype| dtype.name() == name && dtype.working() == *dtype);
    let (func, dtype, operands) = match name.strip_prefix("exact_")?.split('_').collect::<Vec<_>>()[..] {
        [from, "to", to] => (To(working(to)?), working(from)?, 1),
        [op, dtype] => {
            let maths = self::Maths::ALL.iter().map(|&function| (Maths(function), function.operands()));
            let mut all = BINARY.map(|func| (func, 2)).into_iter().chain(UNARY.map(|func| (func, 1))).chain(maths);
            let (func, operands) = all.find(|(func, _)| func.name() == op)?;
            (func, working(dtype)?, operands)
        }
        _ => return None,
    };
    let mut builder = Builder::default();
    let inputs: Vec<_> = (0..operands).map(|_| builder.input(dtype)).collect();
    let result = builder.apply(func, &inputs).ok()?;
    Some(Helper { name: name.into(), program: Program::clone(&builder.finish(result).program) })
}

/// An error at a line of the `part`, such as `WGSL body`, and perhaps at a column. Both count from 1.
pub(crate) fn blame(part: &str, text: &Text, line: usize, column: Option<usize>, message: &str) -> Error {
    // A brace that was never closed shows only after the end.
    let last = text.code.trim_end().lines().count().max(1);
    let (line, column) = if line > last { (last, None) } else { (line.max(1), column) };
    let code = text.code.lines().nth(line - 1).unwrap_or_default();
    let indent = code.chars().take_while(|letter| letter.is_whitespace()).count();
    let skipped = indent.max(column.unwrap_or(0).saturating_sub(SHOWN / 2));
    let code: String = code.chars().skip(skipped).take(SHOWN).collect();
    let caret =
        column.map(|column| format!("\n     | {:>1$}", '^', column.saturating_sub(skipped))).unwrap_or_default();
    let Text { origin, .. } = text;
    error!(Compile, "line {line} of the {part} given at {origin}: {message}\n{line:>4} | {}{caret}", code.trim())
}
