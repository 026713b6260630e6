//! Cases for dense products.

use serde_json::json;

use super::{Sweep, around};
use crate::{
    base::dtype::DType,
    conformance::sample::{
        Arrangement::{Aligned, Contiguous, Expanded, Padded, Permuted, Reversed, Stepped, Transposed},
        Placement, Values,
    },
};

pub(super) fn product(sweep: &mut Sweep) {
    sizes_and_layouts(sweep);
    if sweep.op == "matmul" {
        methods(sweep, false);
        fused(sweep);
    }
}

fn sizes_and_layouts(sweep: &mut Sweep) {
    let (op, is_thorough, window) = (sweep.op, sweep.is_thorough, (1 << 16) / sweep.dtype.size());
    let placements = sweep.placements();
    let mut add = |left: &[usize], right: &[usize], [first, second]: [Placement; 2], values| {
        sweep.case(format_args!("{left:?}/{first}/{right:?}/{second}/{values:?}"), |draft| {
            let (x, y) = (draft.sample(left, first, values), draft.sample(right, second, Values::Ordinary));
            draft.on(op, &x, json!({"y": y}));
        });
    };
    let (plain, ordinary) = ([Placement::default(); 2], Values::Ordinary);
    for (at, &placement) in placements.iter().enumerate() {
        add(&[2, 5, 7], &[2, 7, 3], [placement, placements[(at + 3) % placements.len()]], ordinary);
    }
    add(&[1, 1, 7], &[1, 7, 1], [Stepped.at(1); 2], ordinary);
    add(&[3, 0, 2], &[3, 2, 3], plain, ordinary);
    add(&[1, 33, 3], &[1, 3, 5], plain, Values::Mixed);
    add(&[1, 9, 70], &[1, 70, 5], plain, Values::Tiny);
    if op == "bmm" {
        return;
    }
    for (left, right) in [(&[7][..], &[7][..]), (&[7], &[2, 7, 3]), (&[5, 7], &[7]), (&[2, 1, 3, 7], &[3, 7, 2])] {
        add(left, right, [Reversed.at(1); 2], ordinary);
    }
    // A batch that shares its right factor is one product, if its rows are evenly spaced.
    for placement in [Contiguous, Permuted, Expanded] {
        add(&[6, 3, 5], &[5, 17], [placement.at(0), plain[1]], ordinary);
    }
    add(&[8, 1, 5], &[5, 7], [Padded.at(1), Transposed.at(0)], ordinary);
    if !is_thorough {
        return;
    }
    let pairs = [[Contiguous; 2], [Transposed; 2], [Contiguous, Transposed], [Reversed, Padded]]
        .map(|pair| pair.map(|each| each.at(0)));
    for ((m, n), pair) in around(&[4, 16, 64]).zip([65, 5, 3, 17, 16, 64, 4, 63, 16]).zip(pairs.iter().cycle()) {
        add(&[m, 3], &[3, n], *pair, ordinary);
    }
    // Enough for the CPU's threads to share.
    around(&[96]).zip(around(&[256])).for_each(|(m, n)| add(&[m, 3], &[3, n], plain, ordinary));
    // A tile stages 8 or 16 terms, and a block is 64.
    for (k, pair) in [7, 8, 9, 16, 17, 64, 65].into_iter().zip(pairs.iter().cycle()) {
        add(&[16, k], &[k, 17], *pair, if k == 9 { Values::Tiny } else { ordinary });
    }
    add(&[17, 3], &[3, 16], plain, Values::Mixed);
    around(&[64, 4096]).for_each(|k| add(&[2, k], &[k, 1], plain, ordinary));
    add(&[800, 1, 2], &[800, 2, 1], plain, ordinary);
    // These exceed a small window: along the batches, and with either operand or both needing to be gathered.
    add(&[3, 2, 3], &[3, 3, window / 7], plain, ordinary);
    add(&[1, 130], &[130, window / 120], [Contiguous.at(0), Reversed.at(1)], ordinary);
    add(&[window / 4000 + 1, 4100], &[4100, 1], [Transposed.at(1), Contiguous.at(0)], ordinary);
    add(&[window / 8000 + 1, 4090], &[4090, 2], [Transposed.at(0), Aligned.at(0)], ordinary);
    if sweep.is_deep || sweep.dtype == DType::F32 {
        sweep.case("tiles-of-two-chunks", |draft| {
            let (x, y) = (
                draft.sample(&[16, 4097], Expanded.at(0), ordinary),
                draft.sample(&[4097, 16], Transposed.at(0), ordinary),
            );
            draft.on(op, &x, json!({"y": y}));
        });
    }
}

/// Products into a destination of any layout.
pub(super) fn product_into(sweep: &mut Sweep) {
    let (is_thorough, window) = (sweep.is_thorough, (1 << 16) / sweep.dtype.size());
    let placements = sweep.placements();
    let mut add = |shapes: [&[usize]; 3], read: Placement, written: Placement| {
        sweep.case(format_args!("{:?}/{:?}/{read}/{written}", shapes[0], shapes[1]), |draft| {
            let [left, right, out] = [(0, read), (1, Contiguous.at(0)), (2, written)]
                .map(|(at, placement)| draft.sample(shapes[at], placement, Values::Ordinary));
            draft.on("matmul_", &out, json!({"left": left, "right": right}));
        });
    };
    let plain = Placement::default();
    for written in placements.into_iter().filter(|written| written.arrangement != Expanded) {
        add([&[2, 1, 5, 7], &[3, 7, 3], &[2, 3, 5, 3]], Reversed.at(1), written);
    }
    add([&[7], &[2, 7, 3], &[2, 3]], plain, Stepped.at(1));
    add([&[7], &[7], &[]], plain, Contiguous.at(3));
    if !is_thorough {
        return;
    }
    add([&[3, 0], &[0, 5], &[3, 5]], plain, Stepped.at(1));
    add([&[65, 3], &[3, 17], &[65, 17]], plain, Reversed.at(1));
    add([&[97, 3], &[3, 257], &[97, 257]], plain, Transposed.at(1));
    add([&[2, 4097], &[4097, 3], &[2, 3]], plain, Transposed.at(1));
    // These exceed a small window: by the result, and by an operand that must be gathered.
    add([&[window / 5, 3], &[3, 7], &[window / 5, 7]], plain, Transposed.at(1));
    add([&[window / 4000 + 1, 4090], &[4090, 2], &[window / 4000 + 1, 2]], Transposed.at(1), Reversed.at(1));
    sweep.case("onto-its-operands", |draft| {
        // The two views are interleaved, so elements of under 4 bytes share words.
        let both = draft.sample(&[5, 5, 2], Contiguous.at(1), Values::Ordinary);
        let [first, second] = [0, 1].map(|at| draft.on("select", &both, json!({"dim": 2, "at": at})));
        draft.on("matmul_", &first, json!({"left": second, "right": second}));
        draft.on("matmul_", &second, json!({"left": second, "right": first}));
        draft.on("matmul_", &first, json!({"left": second, "right": first}));
    });
}

/// Shapes for each method of the CPU and each of its register tiles, with vectors of up to 16 lanes.
fn methods(sweep: &mut Sweep, is_fused: bool) {
    let plain = [Contiguous; 2];
    let mut shapes = vec![
        // Packed, streamed, inner products, and a transposed left factor that is read in place.
        ([19, 66, 17], plain),
        ([3, 66, 183], plain),
        ([2, 67, 37], [Contiguous, Transposed]),
        ([1, 64 * 17 + 5, 1], plain),
        ([19, 70, 3], [Transposed, Contiguous]),
    ];
    if sweep.is_thorough && !is_fused {
        shapes.extend(
            [[15, 5, 109], [17, 5, 112], [13, 70, 4], [1, 9, 192], [2, 9, 183], [11, 9, 144]]
                .map(|shape| (shape, plain)),
        );
        shapes.extend([([1, 5, 32], [Contiguous, Transposed]), ([2, 70, 3], [Stepped, Transposed])]);
    }
    if sweep.is_deep || (sweep.dtype == DType::F32 && !is_fused) {
        // More than one slab of terms, and more than one copied block of the left factor.
        shapes.extend([([13, 260, 256], plain), ([70, 260, 65], [Stepped, Contiguous])]);
    }
    for ([m, k, n], [first, second]) in shapes {
        let (left, right, rounding) = (first.at(0), second.at(0), if is_fused { "fused" } else { "methods" });
        sweep.case(format_args!("{rounding}/{:?}/{left}/{right}", [m, k, n]), |draft| {
            let (x, y) =
                (draft.sample(&[m, k], left, Values::Ordinary), draft.sample(&[k, n], right, Values::Ordinary));
            draft.on("matmul", &x, if is_fused { json!({"y": y, "fused": true}) } else { json!({"y": y}) });
        });
    }
}

/// Products whose terms are fused multiply-adds.
fn fused(sweep: &mut Sweep) {
    if !sweep.dtype.is_float() && sweep.dtype != DType::I32 {
        return;
    }
    methods(sweep, true);
    // A GPU has one kernel for the first size and another for the second.
    for (side, values) in
        [3, 16].into_iter().flat_map(|side| [Values::Tiny, Values::Mixed].map(|values| (side, values)))
    {
        sweep.case(format_args!("fused/{side}/{values:?}"), |draft| {
            let x = draft.sample(&[side, 3], Placement::default(), values);
            let y = draft.sample(&[3, side], Placement::default(), Values::Ordinary);
            draft.on("matmul", &x, json!({"y": y, "fused": true}));
        });
    }
    let (epsilon, exponents) = match sweep.dtype {
        DType::F32 => (f32::EPSILON.into(), [-40, -41, -51]),
        DType::F64 => (f64::EPSILON, [-459, -460, -485]),
        _ => return,
    };
    if sweep.dtype == DType::F32 {
        // Rounded to f64 first, this sum would land halfway between two subnormals.
        sweep.case("fused/near-a-subnormal-tie", |draft| {
            let [x, y] = [json!(["0x00010002", "0x97000800"]), json!([1, "0x1cfff001"])]
                .map(|data| draft.step("tensor", json!({"dtype": "f32", "shape": [2], "data": data})));
            draft.on("matmul", &x, json!({"y": y, "fused": true}));
            draft.expect(json!(["0x00010001"]));
        });
    }
    sweep.case("fused/two-chunks", |draft| {
        let [x, y] = [[2, 4097], [4097, 1]].map(|shape| draft.sample(&shape, Placement::default(), Values::Ordinary));
        draft.on("matmul", &x, json!({"y": y, "fused": true}));
    });
    // All but the last bit of the second product cancels. That bit is a normal number for the first exponent alone, so
    // a device that flushes subnormals must not be trusted with the others.
    for (side, exponent) in [1, 16].into_iter().flat_map(|side| exponents.map(|exponent| (side, exponent))) {
        sweep.case(format_args!("fused/cancelling/{side}/2^{exponent}"), |draft| {
            let (dtype, unit) = (draft.dtype.name(), f64::from_bits(((1023 + exponent) as u64) << 52));
            let [x, y] = [[-1.0 - 2.0 * epsilon, 1.0 + epsilon], [1.0, 1.0 + epsilon]].map(|factors| {
                let data = factors.map(|factor| factor * unit).repeat(side);
                draft.step("tensor", json!({"dtype": dtype, "shape": [side, 2], "data": data}))
            });
            let y = draft.on("transpose", &y, json!({"dim0": 0, "dim1": 1}));
            draft.on("matmul", &x, json!({"y": y, "fused": true}));
            draft.expect(json!(vec![(unit * epsilon) * (unit * epsilon); side * side]));
        });
    }
}
