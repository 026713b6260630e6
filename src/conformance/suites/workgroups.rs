//! Cases for the kernels in which a workgroup's threads cooperate, at sizes on each side of their tiles and shares.
//!
//! A software driver runs each of them with its own kernels and again with a GPU's.

use serde_json::json;

use super::Sweep;
use crate::{
    base::dtype::DType::{F16, F32, I32},
    conformance::sample::{
        Arrangement::{Aligned, Contiguous, Padded, Reversed, Stepped, Transposed},
        Values::{self, Bits, Few, Mixed, Ordinary, Tiny},
    },
    conformance::subject::Setting,
};

pub(super) fn dense_products(sweep: &mut Sweep) {
    let (plain, turned) = ([Contiguous; 2], [Transposed; 2]);
    // A tile of large patches, and thin products with one row, with several and with few columns.
    let mut all =
        vec![([129, 9, 130], plain, Ordinary), ([1, 1100, 37], plain, Ordinary), ([9, 130, 17], turned, Mixed)];
    if sweep.dtype == F32 {
        all.extend([
            ([128, 70, 128], turned, Ordinary),
            ([128, 3, 131], [Reversed, Padded], Mixed),
            ([128, 9, 128], [Contiguous, Transposed], Tiny),
            ([5, 200, 70], [Padded, Reversed], Tiny),
            ([32, 65, 33], plain, Ordinary),
            ([300, 70, 1], plain, Ordinary),
            ([37, 1100, 3], [Transposed, Stepped], Ordinary),
            ([1, 8, 300], plain, Mixed),
            ([1, 20_000, 1], [Stepped, Contiguous], Ordinary),
        ]);
    }
    for (at, ([m, k, n], [first, second], values)) in all.into_iter().enumerate() {
        for is_fused in [false, true].into_iter().take(if at < 3 && sweep.dtype == F32 { 2 } else { 1 }) {
            sweep.case(format_args!("{:?}/{values:?}/fused-{is_fused}", [m, k, n]), |draft| {
                let (x, y) =
                    (draft.sample(&[m, k], first.at(0), values), draft.sample(&[k, n], second.at(0), Ordinary));
                draft.on("matmul", &x, json!({"y": y, "fused": is_fused}));
            });
        }
    }
}

pub(super) fn sparse_products(sweep: &mut Sweep) {
    // Rows that pass from one thread to the next and from one workgroup to the next, among runs of empty ones.
    let skewed: &[usize] = &[700, 0, 0, 1, 2, 1, 17, 0, 1, 256, 3, 1, 0, 40, 1];
    let mut all = vec![([1, 75], skewed, 1, Ordinary), ([3, 15], skewed, 8, Ordinary), ([1, 30], skewed, 5, Mixed)];
    if sweep.dtype == F32 {
        all.extend::<[(_, &[usize], _, Values); 6]>([
            ([5, 20], skewed, 3, Mixed),
            ([1, 45], skewed, 68, Tiny),
            ([1, 3000], &[0, 0, 0, 0, 0, 0, 1], 1, Ordinary),
            ([1, 3000], &[0, 0, 0, 0, 0, 0, 1], 8, Ordinary),
            ([1, 40], &[256], 1, Ordinary),
            ([1, 40], &[255, 256], 64, Ordinary),
        ]);
    }
    for ([batches, rows], lengths, columns, values) in all {
        sweep.case(format_args!("{:?}/{}/{columns}/{values:?}", [batches, rows], lengths.len()), |draft| {
            let x = draft.sparse(&[batches, rows, 701], lengths, Ordinary);
            let y = draft.sample(&[batches, 701, columns], Aligned.at(0), values);
            draft.on("bmm", &x, json!({"y": y}));
            draft.case.setting = (batches > 1).then(Setting::least_gpu);
        });
    }
    for (rows, depth) in [(300, 5), (70, 33), (3, 1100)] {
        sweep.case(format_args!("sampled/{rows}/{depth}"), |draft| {
            let x = draft.sparse(&[rows, 9], &[3, 0, 1], Few);
            let left = draft.sample(&[rows, depth], Contiguous.at(1), if depth == 5 { Mixed } else { Ordinary });
            let right = draft.sample(&[depth, 9], Transposed.at(0), Ordinary);
            let product = draft.on("sampled_matmul", &x, json!({"left": left, "right": right}));
            draft.entries(&product);
        });
    }
}

pub(super) fn scans(sweep: &mut Sweep) {
    let all = [([70, 17], 1, Mixed), ([3, 1025], 1, Ordinary), ([33, 70], 0, Ordinary), ([1, 33_000], 1, Ordinary)];
    for (shape, dim, values) in all {
        sweep.case(format_args!("{shape:?}/{dim}"), |draft| {
            let x = draft.sample(&shape, Contiguous.at(1), values);
            draft.on("cumsum", &x, json!({"dim": dim}));
        });
    }
}

pub(super) fn rows(sweep: &mut Sweep) {
    let mut all = vec![([19, 16], Mixed), ([3, 1025], Ordinary)];
    if sweep.dtype == F32 {
        all.extend([([9, 257], Tiny), ([2, 2048], Ordinary), ([2, 4096], Ordinary), ([1, 4097], Ordinary)]);
    }
    for (at, (shape, values)) in all.into_iter().enumerate() {
        let ops = if sweep.dtype == F32 && at < 3 { 4 } else { 2 };
        for op in ["softmax", "var", "log_softmax", "norm"].into_iter().take(ops) {
            sweep.case(format_args!("{op}/{shape:?}"), |draft| {
                let x = draft.sample(&shape, [Padded, Reversed][at % 2].at(1), values);
                let fields = match op {
                    "var" => json!({"dims": [1], "correction": 1, "keepdim": false}),
                    "norm" => json!({"dims": [1], "p": 2, "keepdim": true}),
                    _ => json!({"dim": 1}),
                };
                draft.on(op, &x, fields);
            });
        }
    }
}

pub(super) fn sorts(sweep: &mut Sweep) {
    let mut all = vec![([2, 512], Mixed)];
    all.extend([([1, 4097], Bits), ([2, 8200], Few)].into_iter().filter(|_| matches!(sweep.dtype, F16 | F32)));
    for (at, (shape, values)) in all.into_iter().enumerate() {
        sweep.case(format_args!("{shape:?}"), |draft| {
            let x = draft.sample(&shape, Reversed.at(1), values);
            draft.on("argsort", &x, json!({"dim": 1, "descending": at % 2 == 1}));
        });
    }
    if sweep.dtype != F32 {
        return;
    }
    // The first has runs of equal indices that take several rounds, and the second has indices of two digits.
    for (bound, columns) in [(2, 1), (300, 8)] {
        sweep.case(format_args!("index_add_/{bound}"), |draft| {
            let [x, y] = [bound, 700].map(|rows| draft.sample(&[rows, columns], Contiguous.at(0), Ordinary));
            let index = draft.sample_in(I32, &[700], Stepped.at(1), Values::Below(bound as u64));
            draft.on("index_add_", &x, json!({"dim": 0, "index": index, "y": y}));
        });
    }
}
