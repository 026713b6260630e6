//! Cases for products with a sparse factor.

use std::path::Path;

use serde_json::json;

use super::{Suite, Sweep, around};
use crate::{
    base::{dtype::DType, error::Result},
    conformance::{
        draft::Draft,
        sample::{
            Arrangement::{self, Aligned, Contiguous, Expanded, Padded, Reversed, Stepped, Transposed},
            Placement, Values,
        },
        subject::Subject,
    },
    io,
};

pub(super) fn sparse(sweep: &mut Sweep) {
    let (op, is_thorough, size) = (sweep.op, sweep.is_thorough, sweep.dtype.size());
    let placements = sweep.placements();
    let mut add =
        |[batches, rows, inner]: [usize; 3], lengths: &[usize], columns: usize, placement: Placement, values| {
            sweep.case(
                format_args!("{:?}/rows{lengths:?}/{columns}/{placement}/{values:?}", [batches, rows, inner]),
                |draft| {
                    let skip = usize::from(op == "matmul");
                    let x = draft.sparse(
                        &[batches, rows, inner][skip * usize::from(batches == 1)..],
                        lengths,
                        Values::Ordinary,
                    );
                    let y = draft.sample(
                        &[batches, inner, columns][skip..3 - skip * usize::from(columns == 1)],
                        placement,
                        values,
                    );
                    draft.on(op, &x, json!({"y": y}));
                },
            );
        };
    let (plain, ordinary, short) = (Placement::default(), Values::Ordinary, &[3, 0, 7, 1]);
    for placement in placements {
        add([3, 5, 9], short, 1, placement, ordinary);
        add([1, 5, 9], short, 7, placement, ordinary);
    }
    add([2, 3, 0], short, 3, plain, ordinary);
    add([2, 0, 3], short, 3, plain, ordinary);
    add([2, 3, 3], short, 0, plain, ordinary);
    add([1, 1, 1], short, 1, Stepped.at(1), ordinary);
    for (columns, values) in [(1, Values::Mixed), (7, Values::Mixed), (1, Values::Tiny), (7, Values::Tiny)] {
        add([2, 30, 40], &[1, 2, 20], columns, plain, values);
    }
    if !is_thorough {
        return;
    }
    for offset in 0..=16 / size {
        [Contiguous, Padded, Aligned]
            .into_iter()
            .for_each(|rows: Arrangement| add([3, 5, 9], short, 8, rows.at(offset), ordinary));
    }
    for columns in around(&[4, 8, 16, 32, 64, 256]).chain([2, 1028]) {
        add([2, 3, 5], &[2, 5, 0], columns, plain, ordinary);
    }
    add([2, 3, 5], &[2, 5, 0], 6, Transposed.at(0), ordinary);
    let long: Vec<_> = around(&[16, 32, 256, 512, 1024]).collect();
    for columns in [1, 5, 8] {
        add([2, 8, 1025], &long, columns, Expanded.at(0), ordinary);
    }
    around(&[256]).for_each(|rows| add([3, rows, 6], short, 1, Reversed.at(0), ordinary));
    // The CPU packs a dense operand whose rows are selected often: as whole panels and a rest, and as the rest alone.
    [70, 3, 1].into_iter().for_each(|columns| add([1, 40, 9], short, columns, Stepped.at(1), ordinary));
    add([700, 2, 3], short, 2, plain, ordinary);
    add([1, 2, 70_000], &[65_537, 1], 1, Expanded.at(0), ordinary);
    // These exceed a small window: the dense batches, the result, the entries, and the partial sums.
    let window = (1 << 16) / size;
    add([5, 3, window / 3], &[300, 0, 2], 1, Reversed.at(1), ordinary);
    add([2, window / 15, 5], &[1, 0], 8, plain, ordinary);
    add([1, window / 2 + 9, 5], &[3, 2], 1, plain, ordinary);
    if sweep.is_deep || sweep.dtype == DType::F64 {
        sweep.case("many-partial-sums", |draft| {
            let x = draft.sparse(&[1, 5, 257], &[257], ordinary);
            let y = draft.sample(&[257, window / 9], Expanded.at(0), ordinary);
            draft.on("matmul", &x, json!({"y": y}));
        });
    }
}

/// A sparse factor on either side, with batches that broadcast, into a result of any layout.
pub(super) fn mixed(sweep: &mut Sweep) {
    let (is_thorough, window) = (sweep.is_thorough, (1 << 16) / sweep.dtype.size());
    let placements = sweep.placements();
    let mut add =
        |sparse: &[usize], dense: &[usize], out: &[usize], lengths: &[usize], [read, written]: [Placement; 2]| {
            for is_left in [true, false] {
                sweep.case(format_args!("{sparse:?}/{dense:?}/{read}/{written}/{is_left}"), |draft| {
                    let mut x = draft.sparse(sparse, lengths, Values::Ordinary);
                    // With the sparse factor on the right, every matrix is transposed.
                    let mut dense_of = |shape: &[usize], placement, is_matrix: bool| {
                        let (mut shape, rank) = (shape.to_vec(), shape.len());
                        if is_matrix && !is_left {
                            shape.swap(rank - 2, rank - 1);
                        }
                        draft.sample(&shape, placement, Values::Ordinary)
                    };
                    let mut y = dense_of(dense, read, dense.len() > 1);
                    let out = dense_of(out, written, sparse.len().min(dense.len()) > 1);
                    if !is_left {
                        (x, y) =
                            (y, draft.on("transpose", &x, json!({"dim0": -1, "dim1": -(sparse.len().min(2) as i64)})));
                    }
                    draft.on("matmul", &x, json!({"y": y}));
                    draft.on("matmul_", &out, json!({"left": x, "right": y}));
                });
            }
        };
    let (short, odd) = (&[3, 0, 7, 1], [Reversed.at(1), Stepped.at(1)]);
    add(&[5, 9], &[3, 9, 7], &[3, 5, 7], short, odd);
    add(&[2, 1, 5, 9], &[3, 9, 1], &[2, 3, 5, 1], short, odd);
    if !is_thorough {
        return;
    }
    for (at, &read) in placements.iter().enumerate() {
        let written = placements[(at + 2) % placements.len()];
        let written = if written.arrangement == Expanded { Contiguous.at(0) } else { written };
        add(&[3, 2, 5, 9], &[2, 9, 3], &[3, 2, 5, 3], short, [read, written]);
    }
    add(&[9], &[9], &[], &[4], odd);
    add(&[9], &[2, 9, 3], &[2, 3], &[4], odd);
    add(&[2, 5, 9], &[9], &[2, 5], short, odd);
    add(&[5, 9], &[2, 9, 8], &[2, 5, 8], short, [Aligned.at(0); 2]);
    add(&[5, 9], &[9, 8], &[5, 8], short, [Aligned.at(0), Padded.at(0)]);
    add(&[2, 3, 300], &[2, 1, 300, 3], &[2, 2, 3, 3], &[300, 0, 257, 2], odd);
    // These exceed a small window: batches that share the matrix, and a result whose columns lie far apart.
    add(&[2, 300], &[window / 250, 300, 1], &[window / 250, 2, 1], &[1, 257], [Contiguous.at(0); 2]);
    add(&[window / 5, 3], &[3, 7], &[window / 5, 7], &[1, 0, 0], [Contiguous.at(0), Transposed.at(1)]);
    sweep.case("onto-its-operand", |draft| {
        let (x, y) =
            (draft.sparse(&[9, 9], short, Values::Ordinary), draft.sample(&[3, 9], Contiguous.at(1), Values::Ordinary));
        let [first, second] = [0, 1].map(|at| draft.on("select", &y, json!({"dim": 0, "at": at})));
        draft.on("matmul_", &first, json!({"left": x, "right": second}));
        draft.on("matmul_", &second, json!({"left": x, "right": second}));
    });
}

pub(super) fn sampled(sweep: &mut Sweep) {
    let mut shapes: Vec<[&[usize]; 3]> = vec![[&[2, 5, 9], &[2, 5, 7], &[7, 9]]];
    if sweep.is_thorough {
        shapes.extend::<[[&[usize]; 3]; 3]>([
            [&[5, 9], &[5, 0], &[0, 9]],
            [&[2, 2, 3, 9], &[2, 1, 3, 1025], &[2, 1025, 9]],
            [&[0, 9], &[0, 3], &[3, 9]],
        ]);
    }
    let placements = sweep.placements();
    for (at, [shape, left, right]) in shapes.into_iter().enumerate() {
        sweep.case(format_args!("{shape:?}/{left:?}"), |draft| {
            let x = draft.sparse(shape, &[3, 0, 1], Values::Few);
            let [left, right] = [(left, 4 - at), (right, 1 + at)]
                .map(|(shape, at)| draft.sample(shape, placements[at], Values::Ordinary));
            let product = draft.on("sampled_matmul", &x, json!({"left": left, "right": right}));
            draft.entries(&product);
        });
    }
}

/// Products of the sparse matrix in a file, and of its transpose, with dense operands of several widths and layouts.
pub fn of_matrix(path: &Path, seed: u64) -> Result<Suite> {
    let shape = io::load(path, Subject::reference().device())?
        .into_sparse()
        .map_err(|why| why.at(path.display()))?
        .shape()
        .to_vec();
    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let case = |(dtype, is_transposed): (DType, bool)| {
        let mut draft =
            Draft::new(format!("{name}/{dtype}{}", if is_transposed { "/transposed" } else { "" }), seed, dtype);
        let mut x = draft.step("load", json!({"path": name, "dtype": dtype.name()}));
        if is_transposed {
            x = draft.on("transpose", &x, json!({"dim0": 0, "dim1": 1}));
        }
        for (columns, placement) in
            [(1, Stepped.at(1)), (3, Transposed.at(0)), (8, Contiguous.at(0)), (5, Reversed.at(1))]
        {
            let y = draft.sample(&[shape[usize::from(!is_transposed)], columns], placement, Values::Ordinary);
            draft.on("matmul", &x, json!({"y": y}));
        }
        draft.case
    };
    let cases = [(DType::F32, false), (DType::F32, true), (DType::F64, false), (DType::F64, true)].map(case).into();
    Ok(Suite { name, folder: path.parent().unwrap_or(path).into(), cases })
}
