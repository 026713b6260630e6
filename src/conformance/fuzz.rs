//! Generates the random cases of `conform --fuzz`: programs of views, writes, sums, indexing and products.
//!
//! Each step is tried on the reference as it is written, so the next one knows every shape.

use std::path::Path;

use serde_json::{Value as Json, json};

use super::{
    case::{Case, Item, Scope},
    draft::Draft,
    sample::{Arrangement, Values},
    subject::Subject,
};
use crate::base::dtype::DType::{self, BF16, Bool, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};

/// A larger value is not used again, so that a program stays quick.
const MOST_ELEMENTS: usize = 40_000;

/// Program `number` of those that `seed` gives.
pub(super) fn program(seed: u64, number: usize) -> Case {
    let (mut draft, reference) = (Draft::new(format!("fuzz/{seed}/{number}"), seed, F32), Subject::reference());
    let dtype = draft
        .random
        .pick(&[F32, F32, F32, F32, F32, F64, F64, F64, I32, I64, F16, BF16, U8, Bool, I8, I16, U16, U32, U64]);
    let (mut scope, mut values) = (Scope::new(reference.device(), Path::new("")), Vec::<Known>::new());
    for _ in 0..4 + draft.random.below(12) {
        let (steps, items) = (draft.case.steps.len(), scope.items.len());
        // Mostly the latest value, so that programs are deep.
        let reach = draft.random.pick(&[1, 1, 3, 99]).min(values.len());
        match values.get(values.len().wrapping_sub(1 + draft.random.below(reach))) {
            Some(x) => Move { draft: &mut draft, x, values: &values }.make(),
            None => {
                let shape: Vec<_> = (0..1 + draft.random.below(4)).map(|_| size(&mut draft)).collect();
                sample(&mut draft, dtype, &shape);
            }
        }
        if let Some(failed) = (steps..draft.case.steps.len()).find(|&at| scope.run(&draft.case.steps[at]).is_err()) {
            // Devices must also give the same errors, so a few programs keep a step that fails.
            if draft.random.below(25) == 0 {
                draft.case.steps.truncate(failed + 1);
                draft.case.expect = Some(json!({"error": {"step": failed}}));
                break;
            }
            draft.case.steps.truncate(steps);
            scope.items.truncate(items);
        }
        for (name, item) in &scope.items[items..] {
            if let Item::Dense(tensor) = item
                && tensor.shape().iter().map(|&size| size.max(1)).product::<usize>() <= MOST_ELEMENTS
            {
                values.push(Known { name: name.clone(), dtype: tensor.dtype(), shape: tensor.shape().into() });
            }
        }
    }
    Case { show: values.last().map(|value| value.name.clone()).into_iter().collect(), ..draft.case }
}

struct Known {
    name: String,
    dtype: DType,
    shape: Vec<usize>,
}

fn size(draft: &mut Draft) -> usize {
    match draft.random.below(40) {
        0 => 0,
        1..=3 => draft.random.pick(&[256, 1024, 4096]) + draft.random.below(3) - 1,
        4..=14 => draft.random.pick(&[8, 16, 32, 64]) + draft.random.pick(&[0, 1, 1, 2]) - 1,
        _ => 1 + draft.random.below(7),
    }
}

/// Adds a random input. If the shape is too large, its longest dimension is halved until it fits.
fn sample(draft: &mut Draft, dtype: DType, shape: &[usize]) -> String {
    let mut shape = shape.to_vec();
    while shape.iter().map(|&size| size.max(1)).product::<usize>() > MOST_ELEMENTS {
        shape.iter_mut().max().into_iter().for_each(|size| *size /= 2);
    }
    let placement = draft.random.pick(&Arrangement::ALL).at(draft.random.pick(&[0, 0, 1, 2, 3, 4]));
    let values = draft.random.pick(&[
        Values::Ordinary,
        Values::Ordinary,
        Values::Ordinary,
        Values::Mixed,
        Values::Tiny,
        Values::Few,
    ]);
    draft.dtype = dtype;
    draft.sample(&shape, placement, values)
}

/// One or a few steps on `x`.
struct Move<'a> {
    draft: &'a mut Draft,
    x: &'a Known,
    values: &'a [Known],
}

impl Move<'_> {
    fn below(&mut self, bound: usize) -> usize {
        self.draft.random.below(bound)
    }

    fn pick(&mut self, ops: &'static str) -> &'static str {
        self.draft.random.pick(&ops.split(' ').collect::<Vec<_>>())
    }

    fn on(&mut self, op: &str, fields: Json) -> String {
        self.draft.on(op, &self.x.name, fields)
    }

    fn make(&mut self) {
        match self.below(24) {
            0..=7 => drop(self.view()),
            8..=10 => self.write(),
            11..=13 => self.elementwise(),
            14..=15 => self.reduction(),
            16..=17 => self.dense_product(),
            18..=19 => self.sparse_product(),
            20..=22 => self.indexing(),
            _ => self.sparse_form(),
        }
    }

    fn view(&mut self) -> String {
        let (shape, rank) = (&self.x.shape, self.x.shape.len());
        let (dim, other) = (self.below(rank), self.below(rank));
        let len = shape.get(dim).copied().unwrap_or(1);
        let at = self.below(len);
        let op = self.pick("transpose permute narrow slice slice select unsqueeze squeeze expand diagonal unfold flatten view reshape contiguous clone");
        let fields = match op {
            "transpose" => json!({"dim0": dim, "dim1": other}),
            "permute" => {
                let mut dims = Vec::from_iter(0..rank);
                self.draft.random.shuffle(&mut dims);
                json!({"dims": dims})
            }
            "narrow" => json!({"dim": dim, "start": at, "length": 1 + self.below(len - at)}),
            "slice" => json!({"dim": dim, "step": self.draft.random.pick(&[-3, -1, -1, 2, 4])}),
            "select" => json!({"dim": dim, "at": at}),
            "unsqueeze" | "squeeze" => json!({"dim": dim}),
            "expand" => {
                json!({"shape": Vec::from_iter([1].iter().chain(shape).map(|&size| if size == 1 { 1 + self.below(4) } else { size }))})
            }
            "diagonal" => json!({"offset": self.below(3) as i64 - 1, "dim1": dim, "dim2": other}),
            "unfold" => json!({"dim": dim, "size": 1 + at.min(8), "step": 1 + self.below(4)}),
            "flatten" => json!({"start_dim": dim.min(other), "end_dim": dim.max(other)}),
            "view" | "reshape" => json!({"shape": [self.draft.random.pick(&[1, 2, 3, 4, len]), -1]}),
            _ => json!({}),
        };
        self.on(op, fields)
    }

    /// An operand that may broadcast to `x`: an earlier value, perhaps in the same storage, or a new one.
    fn operand(&mut self, dtype: DType) -> String {
        let fits = |known: &&Known| known.dtype == dtype && self.x.shape.ends_with(&known.shape);
        let earlier: Vec<_> = self.values.iter().filter(fits).map(|known| known.name.clone()).collect();
        match self.below(4) {
            0 if dtype == self.x.dtype && !self.x.shape.is_empty() => self.on("slice", json!({"dim": -1, "step": -1})),
            1 | 2 if !earlier.is_empty() => self.draft.random.pick(&earlier),
            skip => sample(self.draft, dtype, &self.x.shape[usize::from(skip == 1).min(self.x.shape.len())..]),
        }
    }

    fn write(&mut self) {
        let op = self.pick("copy_ copy_ add_ mul_ sub_ div_ fill_ masked_fill_");
        let fields = match op {
            "fill_" => json!({"value": 1}),
            "masked_fill_" => json!({"mask": self.operand(Bool), "value": 0}),
            _ => json!({"y": self.operand(self.x.dtype)}),
        };
        self.on(op, fields);
    }

    fn elementwise(&mut self) {
        let op =
            self.pick("add add mul mul sub div maximum lt where neg sqrt round to_dtype lazy exp log sin tanh erf pow");
        let fields = match op {
            "neg" | "sqrt" | "round" | "exp" | "log" | "sin" | "tanh" | "erf" => json!({}),
            "to_dtype" => json!({"dtype": self.draft.random.pick(DType::ALL).name()}),
            "where" => json!({"mask": self.operand(Bool), "y": self.operand(self.x.dtype)}),
            "lazy" => {
                let (y, z) = (self.operand(self.x.dtype), self.operand(self.x.dtype));
                let product = self.on("mul", json!({"y": y, "lazy": true}));
                return drop(self.draft.on("add", &product, json!({"y": z})));
            }
            _ => json!({"y": self.operand(self.x.dtype)}),
        };
        self.on(op, fields);
    }

    fn reduction(&mut self) {
        let (op, rank) = (self.pick("sum sum sum mean prod amax argmin cumsum cumsum"), self.x.shape.len());
        let (dim, keepdim) = (self.below(rank), self.below(2) == 0);
        let fields = match op {
            "cumsum" => json!({"dim": dim}),
            "argmin" => json!({"dim": dim, "keepdim": keepdim}),
            _ => json!({"dims": Vec::from_iter((0..rank).filter(|_| self.below(2) == 0)), "keepdim": keepdim}),
        };
        self.on(op, fields);
    }

    fn indexing(&mut self) {
        let (op, dim) = (
            self.pick("index_select gather index_add_ sort argsort unique nonzero cat flip"),
            self.below(self.x.shape.len()),
        );
        let Some(&len) = self.x.shape.get(dim) else { return };
        let mut along = self.x.shape.clone();
        along[dim] =
            size(self.draft).min(MOST_ELEMENTS * len / along.iter().product::<usize>().max(1)).min(MOST_ELEMENTS);
        let (dtype, placement) = (self.draft.random.pick(&[I32, I64]), self.draft.random.pick(&Arrangement::ALL).at(1));
        let mut index = |shape: &[usize]| self.draft.sample_in(dtype, shape, placement, Values::Below(len as u64));
        let fields = match op {
            "gather" => json!({"dim": dim, "index": index(&along)}),
            "index_select" => json!({"dim": dim, "index": index(&along[dim..=dim])}),
            "index_add_" => {
                json!({"dim": dim, "index": index(&along[dim..=dim]), "y": sample(self.draft, self.x.dtype, &along)})
            }
            "sort" | "argsort" => json!({"dim": dim, "descending": self.below(2) == 0}),
            "unique" => json!({"part": self.pick("values inverse counts")}),
            "flip" => json!({"dims": [dim]}),
            "cat" => {
                let xs = [sample(self.draft, self.x.dtype, &along), self.x.name.clone()];
                return drop(self.draft.step(op, json!({"xs": xs, "dim": dim})));
            }
            _ => json!({}),
        };
        self.on(op, fields);
    }

    /// Converts `x` to a sparse tensor, works on that, and ends with a dense result.
    fn sparse_form(&mut self) {
        let (sparse, rank) = (self.on("to_sparse", json!({})), self.x.shape.len());
        let mut dims = Vec::from_iter(0..rank);
        self.draft.random.shuffle(&mut dims);
        let mut sparse = self.draft.on("permute", &sparse, json!({"dims": dims}));
        if self.below(2) == 0 {
            let shape: Vec<_> = dims.iter().map(|&dim| self.x.shape[dim]).collect();
            self.draft.dtype = self.x.dtype;
            let other = self.draft.sparse(&shape, &[1, 0, 3], Values::Ordinary);
            sparse = self.draft.on("add", &sparse, json!({"y": other}));
        }
        let op = self.pick("to_dense values sum diagonal to_csc");
        let fields = match op {
            "sum" => json!({"dims": [self.below(rank)], "keepdim": false}),
            "diagonal" => json!({"offset": self.below(3) as i64 - 1, "dim1": self.below(rank), "dim2": -1}),
            "to_csc" => json!({"part": self.pick("pointers indices")}),
            _ => json!({}),
        };
        self.draft.on(op, &sparse, fields);
    }

    fn dense_product(&mut self) {
        let (Some(&depth), columns) = (self.x.shape.last(), size(self.draft).min(17)) else { return };
        let y = sample(self.draft, self.x.dtype, &[depth, columns]);
        self.on("matmul", json!({"y": y}));
    }

    fn sparse_product(&mut self) {
        let (batch, depth) = match self.x.shape[..] {
            [depth] | [depth, _] => (None, depth),
            [batches, depth, _] => (Some(batches), depth),
            _ => return,
        };
        let rows = size(self.draft).min(if self.x.shape.iter().product::<usize>() > 2000 { 9 } else { 65 });
        let lengths: Vec<_> = (0..1 + self.below(4)).map(|_| size(self.draft)).collect();
        let is_transposed = self.below(2) == 0;
        let shape: Vec<_> =
            batch.into_iter().chain(if is_transposed { [depth, rows] } else { [rows, depth] }).collect();
        self.draft.dtype = self.x.dtype;
        let mut sparse = self.draft.sparse(&shape, &lengths, Values::Ordinary);
        if is_transposed {
            sparse = self.draft.on("transpose", &sparse, json!({"dim0": -2, "dim1": -1}));
        }
        self.draft.on("matmul", &sparse, json!({"y": self.x.name}));
    }
}
