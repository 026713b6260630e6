//! Writes a kernel's scalar programs as functions, in WGSL or CUDA C++.
//!
//! Each step is one call, to a function that both languages' `arithmetic` files define under one name.

use super::{KernelKey, Pattern, custom_text::Helper, params::OWN_SCALARS};
use crate::{
    base::dtype::{DType, Kind},
    ir::{Node, Primitive, Program},
};

/// What differs between the languages.
pub(crate) struct Dialect {
    /// Formats a function's signature from its name, its parameters as `(name, type)`, and its result type, which may
    /// be empty.
    pub head: fn(&str, &[(String, &str)], &str) -> String,
    /// The keyword that declares a local value.
    pub bind: &'static str,
    /// The text that precedes the arguments in a call to a load, or to a function declared by `head`.
    pub context: &'static str,
    /// Formats an array with one value per lane, from its type and its items.
    pub lanes: fn(&str, &str) -> String,
}

/// The type that holds the bits of an element of `size` bytes.
pub(crate) fn bits(size: usize) -> &'static str {
    if size == 8 { "dword" } else { "word" }
}

/// Defines `term`, and whichever of `evaluate`, `stage`, `finish` and `combine` the kernel's pattern calls.
pub(crate) fn functions(kernel: &KernelKey, dialect: &Dialect) -> String {
    let mut code = maths(kernel.finish.iter().chain([&kernel.term]).map(|program| &**program), dialect);
    code += &function("term", &kernel.term, Some(OWN_SCALARS), dialect);
    match (&kernel.finish, kernel.pattern) {
        (Some(formula), Pattern::Rows { .. }) => code += &passes(formula, OWN_SCALARS + kernel.term.scalars, dialect),
        (Some(finish), _) => code += &function("finish", finish, Some(OWN_SCALARS + kernel.term.scalars), dialect),
        (None, _) => {}
    }
    if let Pattern::ReduceSerial(combine) | Pattern::ReduceLanes(combine) = kernel.pattern {
        let dtype = kernel.term.result();
        let nodes = [Node::Input(0), Node::Input(1), Node::Apply(combine, [0, 1][..].into())];
        let program =
            Program { inputs: [dtype; 2][..].into(), scalars: 0, nodes: nodes.map(|node| (node, dtype)).into() };
        code += &function("combine", &program, Some(0), dialect);
    }
    if let Pattern::Transpose { .. } = kernel.pattern {
        let calls: String =
            kernel.transposed().map(|at| format!("    stage_in{at}({}at);\n", dialect.context)).collect();
        code += &format!("{} {{\n{calls}}}\n", (dialect.head)("stage", &[("at".into(), "Cursor")], ""));
    }
    if let Pattern::Matmul { .. } = kernel.pattern {
        // A factor that is in the working dtype already skips the term, which widens the other.
        for (at, source) in kernel.sources.iter().flatten().enumerate() {
            let (kind, is_widened) = (bits(source.size), source.size == kernel.term.inputs[0].size());
            let value = if is_widened { format!("term({}x)", dialect.context) } else { "x".into() };
            code += &format!(
                "{} {{ return {value}; }}\n",
                (dialect.head)(&format!("factor{at}"), &[("x".into(), kind)], kind)
            );
        }
    } else {
        let Dialect { bind, context, .. } = dialect;
        let sources = 0..kernel.term.inputs.len();
        let loads: String =
            sources.clone().map(|at| format!("    {bind} x{at} = load_in{at}({context}at);\n")).collect();
        let call = |lane| {
            let arguments = sources.clone().map(|at| format!("x{at}[{lane}]")).collect::<Vec<_>>().join(", ");
            format!("term({})", format!("{context}{arguments}").trim_end_matches([',', ' ']))
        };
        let values = (dialect.lanes)("Terms", &(0..kernel.width).map(call).collect::<Vec<_>>().join(", "));
        code += &format!(
            "{} {{\n{loads}    return {values};\n}}\n",
            (dialect.head)("evaluate", &[("at".into(), "Cursor")], "Terms")
        );
    }
    code
}

/// Defines the formula of `rows`: `term_of_pass` and `finish`, which take an element and the totals so far.
fn passes(formula: &Program, first_scalar: usize, dialect: &Dialect) -> String {
    let (passes, element) = (formula.passes(), bits(formula.inputs[0].size()));
    let totals: String = (0..passes.terms.len()).map(|at| format!(", totals[{at}]")).collect();
    let call = |name: &str| format!("return {name}({}x{totals});", dialect.context);
    let (mut code, mut choices) = (function("result", &passes.result, Some(first_scalar), dialect), String::new());
    for (at, (term, _)) in passes.terms.iter().enumerate() {
        code += &function(&format!("term{at}"), term, Some(first_scalar), dialect);
        choices += &format!("    if (number == {at}u) {{ {} }}\n", call(&format!("term{at}")));
    }
    let parameters = [("x".into(), element), ("totals".into(), "Totals"), ("number".into(), "u32")];
    code += &format!("{} {{\n{choices}    return x;\n}}\n", (dialect.head)("term_of_pass", &parameters, element));
    code + &format!("{} {{ {} }}\n", (dialect.head)("finish", &parameters[..2], "Result"), call("result"))
}

/// Defines the exact helpers that a user's kernel names, over bits.
pub(crate) fn helpers(helpers: &[Helper], dialect: &Dialect) -> String {
    let own = helpers.iter().map(|Helper { name, program }| function(name, program, Some(0), dialect));
    maths(helpers.iter().map(|helper| &helper.program), dialect) + &own.collect::<String>()
}

/// Defines each maths function that the programs call.
fn maths<'a>(programs: impl Iterator<Item = &'a Program>, dialect: &Dialect) -> String {
    let (mut code, mut defined) = (String::new(), Vec::new());
    for call @ (maths, dtype) in programs.flat_map(Program::calls) {
        if !defined.contains(&call) {
            code += &function(&callee(Primitive::Maths(maths), dtype, dtype), maths.program(dtype), None, dialect);
            defined.push(call);
        }
    }
    code
}

/// Defines one program as a function. `first_scalar` is the index of its first scalar among the kernel's, or `None` for
/// a maths function, which has no scalars.
fn function(name: &str, program: &Program, first_scalar: Option<usize>, dialect: &Dialect) -> String {
    let parameters: Vec<_> =
        program.inputs.iter().enumerate().map(|(at, dtype)| (format!("x{at}"), bits(dtype.size()))).collect();
    let mut code = (dialect.head)(name, &parameters, bits(program.result().size())) + " {\n";
    for (at, (node, dtype)) in program.nodes.iter().enumerate() {
        let kind = bits(dtype.size());
        let value = match node {
            Node::Input(input) => format!("x{input}"),
            Node::Scalar(scalar) => {
                format!("scalar_{kind}({}{}u)", dialect.context, first_scalar.unwrap_or(0) + scalar)
            }
            Node::Constant(value) => {
                // A `constant` is hidden from the compiler, and a `literal` is not. A maths function's float steps hide
                // their own operands, but the compiler could turn a test for 0 into a float comparison that flushes
                // subnormals.
                let tests_it = |(user, _): &(Node, DType)| matches!(user, Node::Apply(Primitive::Eq | Primitive::Lt, operands) if operands.contains(&at));
                let how = if first_scalar.is_some() || (*value < 2 && program.nodes.iter().any(tests_it)) {
                    "constant"
                } else {
                    "literal"
                };
                format!("{how}_{kind}({:#x}u, {:#x}u)", *value as u32, value >> 32)
            }
            Node::Apply(Primitive::Cast, operands) if dtype.is_narrow_integer() => {
                wrapped(*dtype, &format!("v{}", operands[0]))
            }
            Node::Apply(Primitive::Cast, operands) if program.nodes[operands[0]].1.is_narrow_integer() => {
                extended(program.nodes[operands[0]].1, &format!("v{}", operands[0]))
            }
            Node::Apply(primitive, operands) => {
                let arguments: Vec<_> = operands.iter().map(|operand| format!("v{operand}")).collect();
                let context = if let Primitive::Maths(_) = primitive { dialect.context } else { "" };
                format!(
                    "{}({context}{})",
                    callee(*primitive, program.nodes[operands[0]].1, *dtype),
                    arguments.join(", ")
                )
            }
        };
        code += &format!("    {} v{at} = {value};\n", dialect.bind);
    }
    code + &format!("    return v{};\n}}\n", program.nodes.len() - 1)
}

/// An expression, in either language, that sign- or zero-extends a narrow integer's bits to those of an i32.
pub(crate) fn extended(dtype: DType, bits: &str) -> String {
    let sign = 1u32 << (dtype.bits() - 1);
    if dtype.kind() == Kind::Signed { format!("({bits} ^ {sign:#x}u) - {sign:#x}u") } else { bits.into() }
}

/// An expression, in either language, that wraps the bits of an i32 to those of a narrow integer.
pub(crate) fn wrapped(dtype: DType, bits: &str) -> String {
    format!("{bits} & {:#x}u", u32::MAX >> (32 - dtype.bits()))
}

/// The name of the function that implements a primitive. `from` is the first operand's dtype, and `to` the result's.
fn callee(primitive: Primitive, from: DType, to: DType) -> String {
    let name = format!("{primitive:?}").to_lowercase();
    match primitive {
        Primitive::Cast => format!("{from}_to_{to}"),
        Primitive::Maths(function) => format!("{}_{to}", function.name()),
        Primitive::QuickAdd | Primitive::QuickMul | Primitive::QuickDiv => format!("{name}_f{}", 8 * to.size()),
        Primitive::And | Primitive::Or | Primitive::Xor | Primitive::Select => format!("{name}_{}", bits(to.size())),
        _ => format!("{name}_{from}"),
    }
}
