//! Puts a user's WGSL together with its accessors, and traces a compiler's error back to it.

use std::{cmp::Reverse, collections::HashSet, error::Error as _, ops::Range};

use naga::{
    Span,
    keywords::wgsl::BUILTIN_IDENTIFIERS,
    valid::{Capabilities, ValidationFlags, Validator},
};

use super::source::{ENABLE_F64, Trust, WGSL, computes_in_f64, fill, prelude, shaders};
use crate::{
    base::{
        dtype::{DType, Kind},
        error::{Error, ErrorKind, Result, error},
        few::sort_few,
    },
    ir::custom::{Parameter, Text},
    plan::gpu::{
        Variant,
        custom_text::{self, Helper, is_in_identifier},
        emit::{self, bits},
    },
};

pub(super) const ENTRY_POINT: &str = "lockstride_main";

pub(super) struct Source<'a> {
    pub code: String,
    /// Each of the user's texts, with its name and its byte range in `code`.
    parts: Vec<(&'static str, &'a Text, Range<usize>)>,
}

impl<'a> Source<'a> {
    pub(super) fn new(variant: &'a Variant, trust: Trust) -> Result<Self> {
        let texts = &variant.definition.wgsl;
        texts.header.iter().try_for_each(check_names)?;
        let helpers = custom_text::helpers(texts);
        let in_f64 = computes_in_f64(helpers.iter().map(|helper| &helper.program));
        let mut own =
            prelude(&variant.constants(), trust, in_f64) + shaders!("units/of_u32", "custom/values") + &main(variant);
        own.extend(DType::ALL.iter().filter_map(|&dtype| narrow_declarations(dtype)));
        own += &emit::helpers(&helpers, &WGSL);
        own.extend(helpers.iter().map(typed));
        own.extend(variant.tensors().enumerate().map(|(at, tensor)| accessors(at, tensor, variant)));

        // The user's code comes last, so that a stray brace of theirs cannot put an error in ours.
        let scalars: String = variant
            .scalars()
            .map(|(Parameter { name, dtype, .. }, _)| format!(", {name}: lockstride_Value_{dtype}"))
            .collect();
        let head =
            format!("fn lockstride_body(id: vec3<u32>, local_id: vec3<u32>, group_id: vec3<u32>{scalars}) {{{{\n");
        let mut source = Self { code: hidden(&own), parts: Vec::new() };
        for (part, text, before, after) in
            [("WGSL header", &texts.header, "", "\n"), ("WGSL body", &texts.body, &head[..], "\n}}\n")]
        {
            let Some(text) = text else { continue };
            let start = source.code.len() + before.len();
            source.code.extend([before, &text.code, after]);
            source.parts.push((part, text, start..source.code.len() + 1));
        }
        Ok(source)
    }

    /// Fails if naga refuses the source.
    pub(super) fn check(&self) -> Result<()> {
        self.diagnose().map_or(Ok(()), |(message, _)| Err(self.blame(error!(Driver, "{message}"))))
    }

    /// Turns a compile failure into an error at the user's own line. wgpu's message counts the lines of the whole
    /// source, so this runs naga again to get spans.
    pub(super) fn blame(&self, failure: Error) -> Error {
        if failure.kind() != ErrorKind::Driver {
            return failure;
        }
        let Some((message, spans)) = self.diagnose() else { return error!(Compile, "{}", failure.message()) };
        let spans: Vec<_> = spans.into_iter().filter_map(Span::to_range).collect();
        let within = |at: usize| {
            let (part, text, range) = self.parts.iter().rfind(|(.., range)| range.contains(&at))?;
            let before = &self.code[range.start..at];
            let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
            Some(custom_text::blame(part, text, before.matches('\n').count() + 1, Some(column), &message))
        };
        spans.iter().find_map(|span| within(span.start)).unwrap_or_else(|| {
            // A header with unbalanced braces causes an error in the code that follows it.
            match self.parts.first().filter(|(part, _, range)| {
                part.ends_with("header") && spans.iter().any(|span| span.start >= range.end - 1)
            }) {
                Some((part, text, _)) => custom_text::blame(part, text, usize::MAX, None, &message),
                None => error!(Compile, "a parameter's name may be a keyword of WGSL: {message}"),
            }
        })
    }

    /// Parses and validates the source. Returns naga's error message and its spans, the most relevant first.
    fn diagnose(&self) -> Option<(String, Vec<Span>)> {
        let (message, spans) = match naga::front::wgsl::parse_str(&self.code) {
            Err(why) => {
                let notes = why.labels().map(|(_, label)| label).chain(why.notes()).filter(|note| !note.is_empty());
                let message: Vec<_> =
                    [why.message()].into_iter().chain(notes.filter(|note| !why.message().contains(note))).collect();
                // Of a value and its use, or of two definitions, the later one is at fault.
                let mut spans: Vec<_> = why.labels().map(|(span, _)| span).collect();
                sort_few(&mut spans, |span| Reverse(span.to_range().map(|range| range.start)));
                (message.join("; "), spans)
            }
            Ok(module) => {
                let mut capabilities = Capabilities::default();
                capabilities.set(Capabilities::FLOAT64 | Capabilities::SHADER_INT64, self.code.starts_with(ENABLE_F64));
                let why = Validator::new(ValidationFlags::all(), capabilities).validate(&module).err()?;
                let causes = std::iter::successors(why.source(), |cause| (*cause).source());
                let message = causes.last().map_or_else(|| why.to_string(), ToString::to_string);
                let mut spans: Vec<_> = why.spans().map(|(span, _)| *span).collect();
                spans.reverse();
                (message, spans)
            }
        };
        Some((message.replace("lockstride_", ""), spans))
    }
}

/// Rejects a header that redeclares a WGSL built-in. A declaration such as `fn min` would shadow it in our code too.
fn check_names(header: &Text) -> Result<()> {
    let (mut depth, mut comments, mut is_name_next) = (0, 0, false);
    for (line, mut rest) in (1..).zip(header.code.lines()) {
        while let Some(first) = rest.chars().next().filter(|_| comments > 0 || !rest.starts_with("//")) {
            let length = match rest.find(|letter| !is_in_identifier(letter)) {
                _ if rest.starts_with("/*") || rest.starts_with("*/") => 2,
                // Skip the address space in `var<workgroup>`, which is not the declared name.
                _ if is_name_next && comments == 0 && first == '<' => rest.find('>').unwrap_or(0) + 1,
                end => end.unwrap_or(rest.len()).max(first.len_utf8()),
            };
            let token;
            (token, rest) = rest.split_at(length);
            match token {
                "/*" => comments += 1,
                "*/" => comments -= 1,
                _ if comments > 0 => {}
                "{" => depth += 1,
                "}" => depth -= 1,
                "fn" | "const" | "alias" | "struct" | "override" | "var" => is_name_next = depth == 0,
                _ if is_in_identifier(first)
                    && std::mem::take(&mut is_name_next)
                    && BUILTIN_IDENTIFIERS.contains(&token) =>
                {
                    let message = format!("`{token}` is one of WGSL's own names, which the accessors and helpers need");
                    return Err(custom_text::blame("WGSL header", header, line, None, &message));
                }
                _ => {}
            }
        }
    }
    Ok(())
}

/// Declares how a user's code sees a number dtype that is narrower than its working dtype.
fn narrow_declarations(dtype: DType) -> Option<String> {
    let (kind, value, stored) = match dtype.kind() {
        _ if !dtype.is_narrow() => return None,
        Kind::Bool => return None,
        Kind::Unsigned => ("u32", "x".into(), emit::wrapped(dtype, "x")),
        Kind::Signed => {
            ("i32", format!("value_i32({})", emit::extended(dtype, "x")), emit::wrapped(dtype, "bits_i32(x)"))
        }
        Kind::Float { .. } => ("f32", format!("value_f32({dtype}_to_f32(x))"), format!("f32_to_{dtype}(bits_f32(x))")),
    };
    Some(format!(
        "alias Value_{dtype} = {kind};\n\
         fn value_{dtype}(x: word) -> {kind} {{ return {value}; }}\n\
         fn stored_{dtype}(x: {kind}) -> word {{ return {stored}; }}\n"
    ))
}

fn main(variant: &Variant) -> String {
    let scalar = |(Parameter { dtype, .. }, first): (&Parameter, _)| {
        format!(", value_{dtype}(scalar_{}({first}u))", bits(dtype.size()))
    };
    let (number, is_wanted) = match variant.definition.workgroup {
        Some(_) => ("launch.first_group + group.x", "true"),
        None => ("(launch.first_group + group.x) * THREADS + lane", "number < field(0u)"),
    };
    let scalars: String = variant.scalars().map(scalar).collect();
    fill(shaders!("custom/main"), &[("number", &number), ("is_wanted", &is_wanted), ("scalars", &scalars)])
}

/// Defines the typed wrapper that users call, around a helper that works on bits.
fn typed(Helper { name, program }: &Helper) -> String {
    let list = |item: fn(usize, DType) -> String| {
        program.inputs.iter().enumerate().map(|(at, &dtype)| item(at, dtype)).collect::<Vec<_>>().join(", ")
    };
    let (parameters, arguments) =
        (list(|at, dtype| format!("x{at}: Value_{dtype}")), list(|at, dtype| format!("bits_{dtype}(x{at})")));
    let result = program.result();
    format!("fn public_{name}({parameters}) -> Value_{result} {{ return value_{result}({name}({arguments})); }}\n")
}

fn accessors(at: usize, (tensor, rank, first): (&Parameter, usize, usize), variant: &Variant) -> String {
    let (size, written) = (tensor.dtype.size(), variant.written[at]);
    let template = match (written && size < 4, tensor.is_output()) {
        (true, true) => shaders!("operand/atomic", "custom/input", "custom/output_atomic"),
        (true, false) => shaders!("operand/atomic", "custom/input"),
        (false, true) => shaders!("operand/plain", "custom/input", "custom/output"),
        (false, false) => shaders!("operand/plain", "custom/input"),
    };
    let start = format!("Access(field({first}u), INSIDE, 0u)");
    let wanted =
        (0..rank).rev().fold(start, |so_far, dim| format!("indexed({so_far}, {first}u, {rank}u, {dim}u, i{dim})"));
    let names: [(_, &dyn ToString); 15] = [
        ("name", &format!("tensor{at}")),
        ("buffer", &format!("tensor{}", variant.leaders[at])),
        ("tensor", &at),
        ("binding", &(1 + at)),
        ("access", &if written { "read_write" } else { "read" }),
        ("unit", &size.max(4)),
        ("size", &size),
        ("bits", &bits(size)),
        ("dtype", &tensor.dtype),
        ("first", &format!("{first}u")),
        ("rank", &format!("{rank}u")),
        ("last", &format!("{}u", rank.saturating_sub(1))),
        ("indices", &(0..rank).map(|dim| format!("i{dim}: u32,")).collect::<String>()),
        ("wanted", &wanted),
        ("user", &tensor.name),
    ];
    fill(template, &names)
}

/// Prefixes every name that `code` declares with `lockstride_`, since WGSL has no namespaces. Names that start with
/// `public_` lose that prefix instead.
fn hidden(code: &str) -> String {
    let declared = |line| {
        let after_keyword =
            ["fn ", "const ", "alias ", "struct "].into_iter().find_map(|word| str::strip_prefix(line, word));
        let rest = after_keyword.or_else(|| Some(line.strip_prefix("@group")?.split_once("> ")?.1))?;
        rest.split(|letter| !is_in_identifier(letter)).next()
    };
    let names: HashSet<_> = code.lines().filter_map(declared).collect();
    let mut renamed = String::with_capacity(2 * code.len());
    for piece in code.split_inclusive(|letter| !is_in_identifier(letter)) {
        match piece.strip_prefix("public_") {
            Some(rest) => renamed += rest,
            None if names.contains(piece.trim_end_matches(|letter| !is_in_identifier(letter))) => {
                renamed.extend(["lockstride_", piece])
            }
            None => renamed += piece,
        }
    }
    renamed
}
