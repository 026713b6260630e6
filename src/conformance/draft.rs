//! A builder that writes a case step by step, for the suites and the fuzzer.

use serde_json::{Map, Value as Json, json};
use sha2::{Digest, Sha256};

use super::{
    case::Case,
    sample::{Arrangement, Placement, Random, Values},
};
use crate::base::dtype::DType;

pub(super) struct Draft {
    pub case: Case,
    pub random: Random,
    /// The dtype of the next samples.
    pub dtype: DType,
}

impl Draft {
    /// Starts a case. Its values depend only on its name and the seed, and not on which other cases exist.
    pub(super) fn new(name: String, seed: u64, dtype: DType) -> Self {
        let random = Random(seed ^ crate::base::literal::bits_of(&Sha256::digest(&name)[..8]));
        Self { case: Case { name, ..Case::default() }, random, dtype }
    }

    /// Adds a step, and gives the name of its result, which is then the one to show.
    pub(super) fn step(&mut self, op: &str, fields: Json) -> String {
        let mut step = Map::new();
        let name = match fields["x"].as_str().filter(|_| op.ends_with('_')) {
            Some(target) => target.into(),
            None => format!("t{}", self.case.steps.len()),
        };
        step.extend((!op.ends_with('_')).then(|| ("let".into(), name.clone().into())));
        step.insert("op".into(), op.into());
        step.extend(fields.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), value.clone())));
        self.case.steps.push(step.into());
        self.case.show = vec![name.clone()];
        name
    }

    pub(super) fn on(&mut self, op: &str, x: &str, fields: Json) -> String {
        self.step(op, joined(json!({"x": x}), fields))
    }

    pub(super) fn seed(&mut self) -> usize {
        self.random.below(1_000_000)
    }

    pub(super) fn sample(&mut self, shape: &[usize], placement: Placement, values: Values) -> String {
        let seed = self.seed();
        self.seeded(shape, placement, values, seed)
    }

    pub(super) fn seeded(&mut self, shape: &[usize], placement: Placement, values: Values, seed: usize) -> String {
        let values =
            if let Values::Below(bound) = values { json!({"below": bound}) } else { json!({"values": values}) };
        let mut fields =
            joined(joined(json!({"dtype": self.dtype.name(), "shape": shape}), values), json!({"seed": seed}));
        if placement.arrangement != Arrangement::Contiguous {
            fields["layout"] = json!(placement.arrangement);
        }
        if placement.offset > 0 {
            fields["offset"] = placement.offset.into();
        }
        self.step("sample", fields)
    }

    pub(super) fn mask(&mut self, shape: &[usize], placement: Placement) -> String {
        self.sample_in(DType::Bool, shape, placement, Values::Bits)
    }

    pub(super) fn sample_in(&mut self, dtype: DType, shape: &[usize], placement: Placement, values: Values) -> String {
        let usual = std::mem::replace(&mut self.dtype, dtype);
        let sample = self.sample(shape, placement, values);
        self.dtype = usual;
        sample
    }

    /// Makes the entries of a sparse result values of the case, so that they are compared.
    pub(super) fn entries(&mut self, sparse: &str) {
        self.on("indices", sparse, json!({}));
        self.on("values", sparse, json!({}));
    }

    pub(super) fn sparse(&mut self, shape: &[usize], lengths: &[usize], values: Values) -> String {
        let (dtype, seed) = (self.dtype.name(), self.seed());
        self.step(
            "sparse_sample",
            json!({"dtype": dtype, "shape": shape, "lengths": lengths, "values": values, "seed": seed}),
        )
    }

    /// Says that the last result has these elements.
    pub(super) fn expect(&mut self, data: Json) {
        let expect = self.case.expect.get_or_insert_with(|| json!({"values": {}}));
        expect["values"][&self.case.show[0]] = json!({"data": data});
    }

    /// Says that the last step is refused.
    pub(super) fn expect_error(&mut self, kind: &str) {
        self.case.expect = Some(json!({"error": {"step": self.case.steps.len() - 1, "kind": kind}}));
    }
}

pub(super) fn joined(mut first: Json, second: Json) -> Json {
    second.as_object().into_iter().flatten().for_each(|(key, value)| first[key] = value.clone());
    first
}
