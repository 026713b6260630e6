//! Cases for everything that runs as a map: copies, constructors, elementwise functions, casts and writes.

use serde_json::{Value as Json, json};

use super::Sweep;
use crate::{
    base::dtype::DType,
    conformance::{
        draft::{Draft, joined},
        sample::{Arrangement, EDGES, Placement, Values},
    },
};

const SHAPE: [usize; 3] = [3, 5, 7];

fn all_operands(sweep: &Sweep) -> Vec<(Vec<usize>, Placement)> {
    [sweep.operands(SHAPE), vec![(Vec::new(), Arrangement::Contiguous.at(4))], sweep.boundaries()].concat()
}

/// A placement for the second operand. For the boundary shapes it is the first operand's, so that both can be packed or
/// tiled.
fn partner(draft: &mut Draft, shape: &[usize], placement: Placement) -> Placement {
    if shape == SHAPE { draft.random.pick(&Arrangement::ALL).at(draft.random.below(4)) } else { placement }
}

fn each_operand(sweep: &mut Sweep, name: &str, values: Values, op: &str, fields: &Json) {
    for (shape, placement) in all_operands(sweep) {
        sweep.case(format_args!("{name}{shape:?}/{placement}"), |draft| {
            let x = draft.sample(&shape, placement, values);
            draft.on(op, &x, fields.clone());
        });
    }
}

/// Every edge value, and then many arbitrary ones.
fn each_value(sweep: &mut Sweep, name: &str, op: &str, fields: &Json) {
    for (len, values) in [(EDGES, Values::Edges), (1001, Values::Mixed)] {
        sweep.case(format_args!("{name}{values:?}"), |draft| {
            let x = draft.sample(&[len], Placement::default(), values);
            draft.on(op, &x, fields.clone());
        });
    }
}

pub(super) fn copy(sweep: &mut Sweep) {
    each_operand(sweep, "", Values::Bits, sweep.op, &json!({}));
    // `contiguous` would not copy these vectors, so `clone` them to reach the wide loads.
    for (shape, placement) in sweep.boundaries().into_iter().filter(|(shape, _)| shape.len() == 1) {
        sweep.case(format_args!("packed/{shape:?}/{placement}"), |draft| {
            let x = draft.sample(&shape, placement, Values::Bits);
            draft.on("clone", &x, json!({}));
        });
    }
}

pub(super) fn creation(sweep: &mut Sweep) {
    let (op, dtype) = (sweep.op, sweep.dtype);
    let lengths = sweep.boundaries().into_iter().filter_map(|(shape, _)| (shape.len() == 1).then(|| shape[0]));
    for len in [301, 1, 0].into_iter().chain(lengths) {
        sweep.case(len, |draft| {
            let fields = match op {
                "tensor" => json!({"shape": [len], "data": Vec::from_iter((0..len).map(|at| at % 3 % 2))}),
                "full" => json!({"shape": [len], "value": 1}),
                "arange" => json!({"end": len}),
                "rand" => json!({"shape": [len], "seed": draft.random.bits()}),
                _ => joined(range(dtype), json!({"shape": [len], "seed": draft.random.bits()})),
            };
            draft.step(op, joined(json!({"dtype": dtype.name()}), fields));
        });
    }
}

/// Nearly all values of an integer dtype. A float, which must be refused, gets those of i64.
fn range(dtype: DType) -> Json {
    let (lowest, highest) = if dtype.is_float() { DType::I64 } else { dtype }.range();
    json!({"low": lowest as i64, "high": highest.clamp(2, i64::MAX.into()) as i64})
}

pub(super) fn unary(sweep: &mut Sweep) {
    each_value(sweep, "", sweep.op, &json!({}));
    each_operand(sweep, "", Values::Mixed, sweep.op, &json!({}));
}

pub(super) fn cast(sweep: &mut Sweep) {
    let is_thorough = sweep.is_thorough;
    // The last five dtypes are cast through i32 or i64, so a quick run pairs each with only a few others.
    let (from, is_deep) = (sweep.dtype, sweep.is_deep);
    let is_wanted = |&&to: &&DType| match [from, to].map(|dtype| dtype as usize > DType::F64 as usize) {
        [true, true] => false,
        [true, false] => to == DType::F32 || (from == DType::U64 && to == DType::BF16),
        [false, true] => from == DType::F32,
        [false, false] => true,
    };
    for &to in DType::ALL.iter().filter(|to| is_deep || is_wanted(to)) {
        let (name, fields) = (format!("{to}/"), json!({"dtype": to.name()}));
        each_value(sweep, &name, "to_dtype", &fields);
        // Operands of two sizes are packed differently.
        sweep.is_thorough = is_thorough && (sweep.is_deep || matches!(to, DType::U8 | DType::F64));
        if sweep.is_thorough
            || to as usize
                == (sweep.dtype as usize + 3) % if is_deep { DType::ALL.len() } else { 1 + DType::F64 as usize }
        {
            each_operand(sweep, &name, Values::Mixed, "to_dtype", &fields);
        }
    }
}

pub(super) fn binary(sweep: &mut Sweep) {
    let op = sweep.op;
    let apply = |draft: &mut Draft, x: &str, shape: &[usize], mut fields: Json| {
        if op == "where" {
            fields["mask"] = draft.mask(shape, Arrangement::Reversed.at(1)).into();
        }
        draft.on(op, x, fields);
    };
    let pairs = [
        ([EDGES, 1], [1, EDGES], Values::Edges),
        ([1, 1001], [1, 1001], Values::Mixed),
        ([1, 301], [1, 301], Values::Tiny),
    ];
    for (left, right, values) in pairs {
        sweep.case(format_args!("{values:?}"), |draft| {
            let x = draft.sample(&left, Placement::default(), values);
            let y = draft.sample(
                &right,
                Placement::default(),
                if values == Values::Edges { values } else { Values::Mixed },
            );
            apply(draft, &x, &left, json!({"y": y}));
        });
    }
    for (shape, placement) in all_operands(sweep) {
        sweep.case(format_args!("{shape:?}/{placement}"), |draft| {
            let (x, other) = (draft.sample(&shape, placement, Values::Mixed), partner(draft, &shape, placement));
            let y = draft.sample(&shape, other, Values::Mixed);
            apply(draft, &x, &shape, json!({"y": y}));
        });
    }
    if sweep.is_thorough {
        // On a GPU two of these go through tiles, which are smaller in f64.
        sweep.case("two-of-three-transposed", |draft| {
            let (shape, mut fields) = ([2, 33, 41], json!({"lazy": true}));
            let [x, y, z] = [Arrangement::Contiguous, Arrangement::Transposed, Arrangement::Transposed]
                .map(|each| draft.sample(&shape, each.at(1), Values::Ordinary));
            fields["y"] = z.into();
            let larger = draft.on("maximum", &y, fields);
            apply(draft, &x, &shape, json!({"y": larger}));
        });
        // A driver that saw these constants would fold them.
        for value in [0, 1] {
            sweep.case(format_args!("number/{value}"), |draft| {
                draft.case.needs_one_variant = true;
                let x = draft.sample(&[EDGES], Placement::default(), Values::Edges);
                apply(draft, &x, &[EDGES], json!({"value": value}));
            });
        }
    }
}

/// Expressions that a compiler would like to fuse or simplify, and one with as many sources as there can be.
pub(super) fn fused(sweep: &mut Sweep) {
    let lazy = |draft: &mut Draft, op, x: &str, y: &str| draft.on(op, x, json!({"y": y, "lazy": true}));
    for values in [Values::Ordinary, Values::Mixed] {
        sweep.case(format_args!("rewrites/{values:?}"), |draft| {
            let [a, b, c] = [(); 3].map(|()| draft.sample(&[1001], Placement::default(), values));
            let (product, sum) = (lazy(draft, "mul", &a, &b), lazy(draft, "add", &a, &c));
            let (contracted, cancelled) = (lazy(draft, "add", &product, &c), lazy(draft, "sub", &sum, &a));
            draft.on("mul", &contracted, json!({"y": cancelled}));
        });
    }
    if !sweep.is_thorough {
        return;
    }
    for (op, fields) in
        [("abs", json!({})), ("sum", json!({"dims": [0, 2], "keepdim": false})), ("cumsum", json!({"dim": 1}))]
    {
        sweep.case(format_args!("six/{op}"), |draft| {
            draft.case.needs_one_variant = true;
            let mut total = draft.sample(&SHAPE, Placement::default(), Values::Ordinary);
            for (at, arrangement) in Arrangement::ALL[1..6].iter().enumerate() {
                let next = draft.sample(&SHAPE[at % 3..], arrangement.at(at), Values::Ordinary);
                total = lazy(draft, ["mul", "add"][at % 2], &total, &next);
            }
            draft.on(op, &total, fields);
        });
    }
}

pub(super) fn write(sweep: &mut Sweep) {
    let (op, dtype) = (sweep.op, sweep.dtype);
    for (shape, placement) in all_operands(sweep) {
        sweep.case(format_args!("{shape:?}/{placement}"), |draft| {
            let (x, mut other) = (draft.sample(&shape, placement, Values::Mixed), partner(draft, &shape, placement));
            // Only with a contiguous source is a write tiled, or its source packed where its destination is not.
            if shape != SHAPE && matches!(placement.arrangement, Arrangement::Transposed | Arrangement::Stepped) {
                other.arrangement = Arrangement::Contiguous;
            }
            let fields = match op {
                "fill_" => json!({"value": 1}),
                "masked_fill_" => json!({"mask": draft.mask(&shape, other), "value": 1}),
                "uniform_" => json!({"low": -3, "high": 0.1, "seed": draft.seed()}),
                "random_" => joined(range(dtype), json!({"seed": draft.seed()})),
                _ => json!({"y": draft.sample(&shape, other, Values::Mixed)}),
            };
            draft.on(op, &x, fields);
            if placement.arrangement == Arrangement::Expanded && op != "fill_" {
                draft.expect_error("overlap");
            }
        });
    }
    if !sweep.is_thorough || !matches!(op, "copy_" | "add_" | "sub_" | "mul_" | "div_") {
        return;
    }
    // The source lies in the destination's own storage: the same elements, others, or some of each.
    for (name, to, from) in [
        ("itself", [0, 1], [0, 1]),
        ("interleaved", [0, 2], [1, 2]),
        ("shifted", [1, 1], [0, 1]),
        ("apart", [0, 1], [333, 1]),
        ("far-apart", [0, 1], [768, 1]),
    ] {
        sweep.case(name, |draft| {
            let base = draft.sample(&[333 + from[0].max(333)], Placement::default(), Values::Mixed);
            let [x, y] = [to, from].map(|[offset, stride]| {
                draft.on("as_strided", &base, json!({"shape": [333], "strides": [stride], "offset": offset}))
            });
            draft.on(op, &x, json!({"y": y}));
        });
    }
}
