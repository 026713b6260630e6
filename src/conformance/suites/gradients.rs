//! Cases for the gradient of every op. `gradients.jsonl` lists them, and the test of finite differences and the recording from PyTorch
//! use that list too.
//!
//! A line is a list of steps, in which `$` names the result of the step before, and an operand is described in words:
//!
//! | Operand | Meaning |
//! |---|---|
//! | `floats 3x5`, `floats 3x5 0.5 3` | Floats of that shape from -2 to 2, or within the given bounds. Each gets a `grad` step. |
//! | `constant 3x5 0 1` | The same with no `grad` step |
//! | `sparse 5x7` | A sparse tensor with two entries in every five elements, whose values get a `grad` step |
//! | `below 3x7 5`, `mask 3x5` | Indices below a bound, and bools |

use serde_json::{Value as Json, json};

use super::Sweep;
use crate::{
    base::{dtype::DType, layout::Layout},
    conformance::{
        draft::{Draft, joined},
        sample::{Arrangement, Placement, Random, Values},
    },
};

pub(super) const PROGRAMS: &str = include_str!("gradients.jsonl");

/// The ops that give a dense result for a sparse `x`.
const DENSE_FROM_SPARSE: [&str; 7] = ["to_dense", "to_csc", "diagonal", "sum", "mean", "amax", "amin"];

/// Each program's gradients must have the same bits in every layout. A quick run gives each program two layouts, in turn.
pub(super) fn of_every_op(sweep: &mut Sweep) {
    let all = sweep.placements();
    for (number, line) in PROGRAMS.lines().enumerate() {
        let steps: Vec<Json> = serde_json::from_str(line).expect("the programs are tested");
        let placements = if sweep.is_deep { all.clone() } else { vec![all[0], all[1 + number % (all.len() - 1)]] };
        sweep.case(format_args!("{}/{number}", steps[steps.len() - 1]["op"].as_str().unwrap_or_default()), |draft| {
            let (seed, mut same) = (draft.random.bits(), Vec::<Vec<String>>::new());
            for placement in placements {
                let gradients =
                    Program { draft, placement, random: Random(seed), inputs: Vec::new(), sparse: Vec::new() }
                        .write(&steps);
                same.resize(gradients.len(), Vec::new());
                // An expanded operand repeats its values, so they are not those of the other layouts.
                if placement.arrangement != Arrangement::Expanded {
                    same.iter_mut().zip(gradients).for_each(|(names, name)| names.push(name));
                }
            }
            draft.case.same = same;
        });
    }
    sweep.case("sparse", |draft| {
        let (x, y) =
            (draft.sparse(&[5, 333], &[3, 0, 301], Values::Ordinary), draft.sample(&[5, 3], all[1], Values::Ordinary));
        let transposed = draft.on("t", &x, json!({}));
        let product = draft.on("matmul", &transposed, json!({"y": y}));
        let loss = loss(draft, &product);
        draft.step("grad", json!({"of": loss, "wrt": y}));
        let gradient = draft.step("grad", json!({"of": loss, "wrt": x}));
        draft.entries(&gradient);
    });
}

/// `sum((result + 1)²)`, whose gradient differs between the result's elements and is seldom 0.
fn loss(draft: &mut Draft, result: &str) -> String {
    let moved = draft.on("add", result, json!({"value": 1, "lazy": true}));
    let squares = draft.on("square", &moved, json!({"lazy": true}));
    draft.on("sum", &squares, json!({"dims": [], "keepdim": false}))
}

/// One program in one layout.
struct Program<'a> {
    draft: &'a mut Draft,
    placement: Placement,
    random: Random,
    inputs: Vec<String>,
    /// The names of the values that are sparse.
    sparse: Vec<Json>,
}

impl Program<'_> {
    /// Adds the steps, the loss and its gradients, and returns the names of those.
    fn write(mut self, steps: &[Json]) -> Vec<String> {
        let mut result = String::new();
        for step in steps {
            let (op, fields) = (step["op"].as_str().unwrap_or_default(), self.resolved(step, &result));
            let is_sparse = |name: &Json| self.sparse.contains(name);
            let gives_sparse = match op {
                "matmul" | "bmm" => is_sparse(&fields["x"]) && is_sparse(&fields["y"]),
                _ if op.contains("sparse") => true,
                _ => (is_sparse(&fields["x"]) || is_sparse(&fields["xs"][0])) && !DENSE_FROM_SPARSE.contains(&op),
            };
            result = self.draft.step(op, fields);
            self.sparse.extend(gives_sparse.then(|| result.clone().into()));
        }
        if self.sparse.contains(&result.clone().into()) {
            result = self.draft.on("values", &result, json!({}));
        }
        let loss = loss(self.draft, &result);
        self.inputs.iter().map(|input| self.draft.step("grad", json!({"of": loss, "wrt": input}))).collect()
    }

    fn resolved(&mut self, field: &Json, last: &str) -> Json {
        match field {
            Json::Array(items) => items.iter().map(|item| self.resolved(item, last)).collect(),
            // The fields are taken in the order of their names, whichever features serde_json has.
            Json::Object(fields) => {
                let sorted = std::collections::BTreeMap::from_iter(fields);
                sorted.into_iter().map(|(name, field)| (name.clone(), self.resolved(field, last))).collect()
            }
            Json::String(text) if text == "$" => last.into(),
            Json::String(text) if text.contains(' ') => self.operand(&Vec::from_iter(text.split(' '))).into(),
            other => other.clone(),
        }
    }

    fn operand(&mut self, words: &[&str]) -> String {
        let shape: Vec<usize> = words[1].split('x').flat_map(str::parse).collect();
        let bounds: Vec<f64> = words[2..].iter().flat_map(|word| word.parse()).collect();
        let seed = self.random.below(1_000_000);
        match words[0] {
            "below" | "mask" => {
                let (dtype, bound) = bounds.first().map_or((DType::Bool, 2), |&bound| (DType::I64, bound as u64));
                let usual = std::mem::replace(&mut self.draft.dtype, dtype);
                let name = self.draft.seeded(&shape, self.placement, Values::Below(bound), seed);
                self.draft.dtype = usual;
                name
            }
            "sparse" => {
                let layout = Layout::of(&shape).expect("the programs are tested");
                let entries = Vec::from_iter((0..layout.numel()).filter(|at| at * 2 % 5 < 2));
                let along =
                    |(&size, &stride): (&usize, &isize)| entries.iter().map(move |at| at / stride as usize % size);
                let data = Vec::from_iter(shape.iter().zip(layout.strides()).flat_map(along));
                let indices = self
                    .draft
                    .step("tensor", json!({"dtype": "i64", "shape": [shape.len(), entries.len()], "data": data}));
                let values = self.floats(&[entries.len()], &[], true);
                let name = self.draft.step("sparse_coo", json!({"indices": indices, "values": values, "shape": shape}));
                self.sparse.push(name.clone().into());
                name
            }
            kind => self.floats(&shape, &bounds, kind == "floats"),
        }
    }

    fn floats(&mut self, shape: &[usize], bounds: &[f64], is_input: bool) -> String {
        let (low, high) = if let &[low, high] = bounds { (low, high) } else { (-2.0, 2.0) };
        let Placement { arrangement, offset } = self.placement;
        let count = shape.iter().skip(usize::from(arrangement == Arrangement::Expanded)).product();
        let data = Vec::from_iter(
            (0..count)
                .map(|_: usize| low + (high - low) * (self.random.below(1 << 20) as f64 + 0.3) / f64::from(1 << 20)),
        );
        let fields = json!({"dtype": self.draft.dtype.name(), "shape": shape, "data": data});
        let name = self.draft.step("sample", joined(fields, json!({"layout": arrangement, "offset": offset})));
        self.inputs.extend(is_input.then(|| name.clone()));
        name
    }
}
