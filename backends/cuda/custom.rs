//! Puts a user's CUDA C++ together with its accessors, and traces a compiler's error back to it.

use super::source::kernels;
use crate::{
    base::{
        dtype::{DType, Kind},
        error::{Error, error},
    },
    ir::custom::{Parameter, Text},
    plan::gpu::{
        Variant, custom_text,
        emit::{self, Dialect},
    },
};

/// The dialect of the exact helpers. They take no `Params` argument, so a user's own functions can call them.
const PLAIN: Dialect = Dialect {
    head: |name, parameters, result| {
        let parameters: Vec<_> = parameters.iter().map(|(name, kind)| format!("{kind} {name}")).collect();
        format!("FUNCTION {result} {name}({})", parameters.join(", "))
    },
    context: "",
    ..super::source::CUDA
};

fn parts(variant: &Variant) -> [(&'static str, Option<&Text>); 2] {
    let texts = &variant.definition.cuda;
    [("CUDA header", texts.header.as_ref()), ("CUDA body", texts.body.as_ref())]
}

pub(super) fn entry_point(variant: &Variant) -> String {
    format!("lockstride_kernel_{}", variant.definition.name)
}

/// Declares how a user's code sees a number dtype that is narrower than its working dtype.
fn narrow_declaration(dtype: DType) -> Option<String> {
    let integer = if dtype.size() == 1 { "char" } else { "short" };
    let bits = format!("unsigned {integer}");
    let columns = match dtype.kind() {
        _ if !dtype.is_narrow() => return None,
        Kind::Bool => return None,
        Kind::Unsigned => format!("{bits}, {bits}, {bits}, x, x"),
        Kind::Signed => format!("signed {integer}, signed {integer}, {bits}, x, x"),
        Kind::Float { .. } => format!("{bits}, float, {bits}, value({dtype}_to_f32(x)), f32_to_{dtype}(bits(x))"),
    };
    Some(format!("DTYPE({dtype}, {columns})\n"))
}

pub(super) fn source(variant: &Variant) -> String {
    let mut source = String::from("namespace lockstride {\n");
    source.extend(
        variant.constants().map(|(name, value)| format!("[[maybe_unused]] constexpr unsigned {name} = {value};\n")),
    );
    source += kernels!("launch.cuh", "arithmetic.cuh", "custom.cuh");
    source += "#line 1 \"generated\"\n";
    source.extend(DType::ALL.iter().filter_map(|&dtype| narrow_declaration(dtype)));

    let kind = |dtype: DType| format!("lockstride::Type_{dtype}");
    let helpers = custom_text::helpers(&variant.definition.cuda);
    source += &emit::helpers(&helpers, &PLAIN);
    source += "}\n";
    for custom_text::Helper { name, program } in &helpers {
        let inputs = || program.inputs.iter().enumerate();
        let parameters: Vec<_> = inputs().map(|(at, &dtype)| format!("{}::Value x{at}", kind(dtype))).collect();
        let bits = |(at, dtype): (usize, &DType)| match dtype.is_float() {
            true => format!("lockstride::bits(x{at})"),
            false => format!("x{at}"),
        };
        source += &format!(
            "FUNCTION {0}::Value {name}({1}) {{ return {0}::of_bits(lockstride::{name}({2})); }}\n",
            kind(program.result()),
            parameters.join(", "),
            inputs().map(bits).collect::<Vec<_>>().join(", ")
        );
    }
    source += "#undef DTYPE\n#undef FUNCTION\n";

    let (mut parameters, mut arguments) = (String::new(), String::new());
    for (at, (tensor @ Parameter { name, dtype, .. }, rank, first)) in variant.tensors().enumerate() {
        let (kind, access) = (kind(*dtype), if tensor.is_output() { "" } else { "const " });
        parameters +=
            &format!(", const lockstride::Accessor<{kind}, {access}{kind}::Stored, {at}, {first}, {rank}> {name}");
        arguments += ", params";
    }
    for (Parameter { name, dtype, .. }, first) in variant.scalars() {
        parameters += &format!(", {}::Value {name}", kind(*dtype));
        arguments += &format!(", lockstride::scalar<{}>(params, {first})", kind(*dtype));
    }
    let head = format!(
        "__device__ __forceinline__ void lockstride_body(uint3 id, uint3 local_id, uint3 group_id{parameters})"
    );
    let [header, body] =
        parts(variant).map(|(part, text)| format!("#line 1 \"{part}\"\n{}\n", text.map_or("", |text| &text.code)));
    // The user's code comes last, so that a stray brace or macro of theirs cannot put an error in ours.
    source
        + &format!(
            "{head};\n\
             extern \"C\" __global__ __launch_bounds__(lockstride::THREADS) void {}(const lockstride::Params params) {{\n\
             lockstride::each_thread(params, [&](uint3 id, uint3 within, uint3 cell) {{ lockstride_body(id, within, cell{arguments}); }});\n\
             }}\n\
             {header}#line 1 \"generated\"\n{head} {{{{\n{body}}}}}\n",
            entry_point(variant)
        )
}

/// Turns the first error in NVRTC's log into an error at the user's line that caused or instantiated it.
pub(super) fn blame(variant: &Variant, failure: Error) -> Error {
    let log = failure.message();
    let Some(start) =
        log.lines().position(|line| ["error: ", "error   :", "fatal   :"].iter().any(|word| line.contains(word)))
    else {
        return failure;
    };
    let lines = || log.lines().skip(start);
    let message = lines()
        .next()
        .and_then(|line| line.split_once("error"))
        .map_or("", |(_, rest)| rest.trim_start_matches([' ', ':']));
    let locate = |line: &str| {
        parts(variant).into_iter().find_map(|(part, text)| {
            let (before, after) = line.split_once(part)?;
            let number = match after.strip_prefix('(') {
                Some(rest) => rest.split(')').next(),
                None => before.strip_suffix(" of ")?.rsplit(' ').next(),
            };
            Some(custom_text::blame(part, text?, number?.parse().ok()?, None, message))
        })
    };
    // NVRTC has no line for a brace that was never closed.
    let unclosed = || {
        let mut texts = parts(variant).into_iter().filter_map(|(part, text)| Some((part, text?)));
        let (part, text) = texts.find(|(_, text)| text.code.matches('{').count() > text.code.matches('}').count())?;
        lines().next()?.starts_with("At end").then(|| custom_text::blame(part, text, usize::MAX, None, message))
    };
    unclosed().or_else(|| lines().find_map(locate)).unwrap_or_else(|| match lines().next() {
        Some(line) if line.starts_with("generated") => {
            error!(Compile, "a parameter's name may be a keyword of C++: {message}")
        }
        _ => error!(Compile, "{}", lines().collect::<Vec<_>>().join("\n").trim_end()),
    })
}
