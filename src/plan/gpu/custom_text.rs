//! What the wgpu and CUDA backends both need from a user's source: the `exact_*` helpers that it names, and compile
//! errors that quote its lines.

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

/// The most characters of a source line that an error quotes.
const SHOWN: usize = 200;

/// A function such as `exact_add_f32`, which is one of the library's own ops.
pub(crate) struct Helper {
    pub name: String,
    pub program: Program,
}

pub(crate) fn is_in_identifier(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

/// The helpers that the source names. Others are left out, since each costs time to compile. An unknown name is left
/// for the compiler to report.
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
            let maths = self::Maths::ALL
                .iter()
                .filter(|&&function| function != self::Maths::Phi)
                .map(|&function| (Maths(function), function.operands()));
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

/// A compile error that quotes a line of `text`, and marks the column if there is one. Both count from 1. `part` names
/// the text, such as `WGSL body`.
pub(crate) fn blame(part: &str, text: &Text, line: usize, column: Option<usize>, message: &str) -> Error {
    // The compiler reports an unclosed brace past the end of the user's text.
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
