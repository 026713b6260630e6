//! Tests of the conformance harness itself: that its cases reach all the code, and that it catches faults.

mod coverage;
mod gradients;
mod planted;

use std::{collections::BTreeSet, ops::Range, path::Path};

use serde_json::{Value as Json, json};
use sha2::{Digest, Sha256};

use super::{
    case::{self, Case, Data, Item, Scope},
    corrections, digests, fuzz,
    matrix::Matrix,
    reference::Reference,
    subject::{Setting, Subject, Verdict, verdict},
    suites::built_in,
};
use crate::{
    Error, ErrorKind, NUMERICS_VERSION, Result,
    backends::executor::{Driver, Executor, HostExecutor, Properties, Sink},
    ir::{Buffer, Op},
};

#[test]
fn the_reference_meets_every_expectation_and_has_the_committed_digests() {
    let mut lines = format!("numerics {NUMERICS_VERSION}\n");
    for row in Matrix::new(2, None).run(&built_in(0, false), &|_| ()) {
        let cell = &row.results[0];
        if let Some(finding) = cell.findings.first() {
            panic!(
                "{} {}: {}. If a wrong result was corrected, raise NUMERICS_VERSION",
                row.name, finding.case, finding.message
            );
        }
        lines += &row.pins;
    }
    assert_committed("src/conformance/digests.txt", &lines);
}

/// Fails unless this file of the repository has the `generated` text, and then says where a new one lies.
pub(super) fn assert_committed(file: &str, generated: &str) {
    if std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(file)).unwrap() != generated {
        let (_, path) = tempfile::NamedTempFile::with_prefix("generated-").unwrap().keep().unwrap();
        std::fs::write(&path, generated).unwrap();
        panic!("the cases have changed. If that is meant, copy {} to {file}", path.display());
    }
}

#[test]
fn a_digest_that_is_not_the_committed_one_is_a_failure() {
    let casts = built_in(0, false).into_iter().find(|suite| suite.name == "casts").unwrap();
    let mut row = Matrix::new(1, None).run(std::slice::from_ref(&casts), &|_| ()).remove(0);
    digests::hold_to_committed(&mut row, &casts, std::iter::repeat([0; 32]));
    assert_eq!((row.results[0].passed, &row.results[0].findings[0].case[..]), (0, "to_dtype/*"));
}

/// A release's files are never written again. A new release adds its line here.
#[test]
fn what_a_release_froze_is_unchanged() {
    let frozen = [("0.1", "f3b578c2d1e6aef926eeab7d")];
    let releases = Path::new(env!("CARGO_MANIFEST_DIR")).join("releases");
    let listed = |folder: &Path| BTreeSet::from_iter(folder.read_dir().unwrap().map(|entry| entry.unwrap().path()));
    assert_eq!(listed(&releases).iter().filter(|path| path.is_dir()).count(), frozen.len());
    for (release, digest) in frozen {
        let files = [releases.join(release), releases.join(release).join("files")]
            .into_iter()
            .flat_map(|folder| listed(&folder));
        let hashes =
            files.filter(|path| path.is_file()).map(|path| Sha256::digest(std::fs::read(path).unwrap()).into());
        assert_eq!(digests::joined(hashes), digest, "a file of releases/{release} has changed");
    }
}

#[test]
fn the_reference_gives_all_of_pytorchs_recorded_results() {
    let recorded = built_in(0, true).pop().unwrap();
    assert_eq!(Matrix::new(1, None).run(&[recorded], &|_| ())[0].results[0].passed, 1108);
}

#[test]
fn names_are_distinct_and_a_seed_changes_the_values() {
    for (suite, other) in built_in(0, true).iter().zip(built_in(1, true)) {
        let mut names = std::collections::HashSet::new();
        assert_eq!(suite.cases.iter().map(|case| &case.name).find(|&name| !names.insert(name)), None);
        let is_fixed = matches!(&suite.name[..], "pytorch" | "corrections");
        assert_eq!(suite.cases.iter().zip(&other.cases).all(|(a, b)| a.steps == b.steps), is_fixed);
    }
}

#[test]
fn the_fuzzer_writes_whole_programs_of_every_kind() {
    let programs: Vec<_> = (0..200).map(|number| fuzz::program(3, number)).collect();
    assert_eq!(programs[7].steps, fuzz::program(3, 7).steps);
    for op in ["permute", "unfold", "view", "copy_", "add_", "sum", "cumsum", "matmul", "sparse_sample"] {
        assert!(programs.iter().flat_map(|case| &case.steps).filter(|step| step["op"] == op).count() >= 5, "{op}");
    }
    let endings =
        programs.iter().map(|case| Subject::reference().observe(case, Path::new(""), Setting::default()).0.error);
    let kinds: Vec<_> = endings.flatten().map(|error| error.failure.kind).collect();
    assert!((1..40).contains(&kinds.len()) && !kinds.contains(&"case".into()), "{kinds:?}");
}

#[test]
fn every_claim_of_a_case_is_checked() {
    let judged = |last: Json, claims: Json| {
        let x = json!({"let": "x", "op": "tensor", "dtype": "f32", "shape": [2, 2], "data": [1, -0.0, "nan", 4]});
        let case: Case =
            serde_json::from_value(super::draft::joined(json!({"name": "c", "steps": [x, last]}), claims)).unwrap();
        let found = Subject::reference().observe(&case, Path::new(""), Setting::default()).0;
        match verdict(&case, &found, None, Setting::default()) {
            Verdict::Failed(flaw) => flaw.message,
            Verdict::Passed => "passed".into(),
            Verdict::Skipped(_) => "skipped".into(),
        }
    };
    let (swap, refused) = (
        json!({"let": "y", "op": "transpose", "x": "x", "dim0": 0, "dim1": 1}),
        json!({"let": "y", "op": "view", "x": "x", "shape": [3]}),
    );
    let of_y = |fields: Json| (&swap, json!({"expect": {"values": {"y": fields}}}));
    for ((last, claims), message) in [
        (of_y(json!({"strides": [1, 2], "storage": "x", "data": [1, "nan", -0.0, 4]})), "passed"),
        (of_y(json!({"data": [1, "nan", 0, 4.1], "atol": 0.2})), "passed"),
        (of_y(json!({"data": [1, "nan", 0, 4.3], "atol": 0.2})), "element [1, 1]"),
        (
            of_y(json!({"data": [1, "nan", 0, 4]})),
            "element [1, 0] is 0x80000000 (-0.0), not 0x00000000 (0.0): 0 ulp apart",
        ),
        (of_y(json!({"data": [1.0000002, "nan", -0.0, 4]})), "not 0x3f800002 (1.0000002): 2 ulp apart"),
        (of_y(json!({"data": [1]})), "length"),
        (of_y(json!({"dtype": "f64"})), "`dtype`"),
        (of_y(json!({"shape": [4]})), "`shape`"),
        (of_y(json!({"strides": [2, 1]})), "`strides`"),
        (of_y(json!({"offset": 1})), "`offset`"),
        (of_y(json!({"contiguous": true})), "`contiguous`"),
        (of_y(json!({"storage": "y"})), "`storage`"),
        (of_y(json!({"stride": [2, 1]})), "malformed"),
        ((&swap, json!({"expect": {"values": {"z": {}}}})), "no dense value `z`"),
        ((&swap, json!({"same": [["x", "y"]]})), "`y` is not the same as `x`"),
        ((&swap, json!({"expect": {"error": {"step": 1}}})), "every step runs"),
        ((&refused, json!({"expect": {"error": {"step": 1, "kind": "shape"}}})), "passed"),
        ((&refused, json!({"expect": {"error": {"kind": "view"}}})), "was expected"),
        ((&refused, json!({"expect": {"error": {"step": 0}}})), "was expected"),
        ((&refused, json!({})), "and no error was expected"),
        ((&swap, json!({"expected": {}, "comment": 1})), "no field \"expected\""),
        ((&swap, json!({"digest": "00"})), "its values have the digest"),
        ((&swap, json!({"show": ["z"]})), "no dense value `z`"),
        ((&swap, json!({"same": [["z"]]})), "no dense value `z`"),
        ((&json!({"let": "y", "op": "full", "dtype": "u8", "shape": [1u64 << 60], "value": 0}), json!({})), "skipped"),
        ((&json!({"let": "y", "op": "conjure"}), json!({})), "step 1 fails (case"),
        ((&json!({"let": "y", "op": "conjure"}), json!({"expect": {"error": {"step": 1}}})), "step 1 fails (case"),
    ] {
        let found = judged(last.clone(), claims.clone());
        assert!(found.contains(message), "{claims}: {found}");
    }
}

/// A device that refuses every op, and every buffer of more than 4 KiB. It states that it takes `largest_buffer`.
struct Refusing {
    kind: ErrorKind,
    largest_buffer: usize,
}

impl Driver for Refusing {
    fn properties(&self) -> Properties {
        Properties { largest_buffer: self.largest_buffer, ..Properties::HOST }
    }

    fn allocate(&mut self, bytes: usize) -> Result<Buffer> {
        if bytes > 4096 { Err(Error::new(self.kind, format_args!("no"))) } else { Reference.allocate(bytes) }
    }

    fn write(&mut self, buffer: &Buffer, offset: usize, data: &[u8]) -> Result<()> {
        Reference.write(buffer, offset, data)
    }

    fn read(&mut self, buffer: &Buffer, offset: usize, data: &mut [u8]) -> Result<()> {
        Reference.read(buffer, offset, data)
    }

    fn stream(&mut self, buffer: &Buffer, bytes: Range<usize>, sink: Sink<'_>) -> Result<()> {
        Reference.stream(buffer, bytes, sink)
    }

    fn copy(&mut self, from: &Buffer, to: &Buffer) -> Result<()> {
        Reference.copy(from, to)
    }

    fn wait(&mut self) -> Result<()> {
        Ok(())
    }
}

impl HostExecutor for Refusing {
    fn run(&mut self, _: &Op<'_>) -> Result<()> {
        Err(Error::new(self.kind, format_args!("no")))
    }
}

#[test]
fn a_refusal_is_a_skip_only_beyond_the_devices_stated_limits() {
    let is_skipped = |kind, largest_buffer, len: usize| {
        let step = json!({"let": "x", "op": "arange", "dtype": "i32", "end": len});
        let case: Case = serde_json::from_value(json!({"name": "c", "steps": [step]})).unwrap();
        let executor = Executor::Host(Box::new(Refusing { kind, largest_buffer }));
        match Subject::new(Subject::reference().device().info(), executor).judge(&case, Path::new(""), None).0 {
            Verdict::Passed => panic!("a refusal passed"),
            verdict => matches!(verdict, Verdict::Skipped(_)),
        }
    };
    for kind in [ErrorKind::Limit, ErrorKind::OutOfMemory] {
        assert!(!is_skipped(kind, usize::MAX, 9) && !is_skipped(kind, usize::MAX, 9999), "{kind}");
    }
    assert!(is_skipped(ErrorKind::Limit, 4096, 9999) && is_skipped(ErrorKind::OutOfMemory, usize::MAX, 1 << 29));
}

#[test]
fn the_listed_corrections_are_those_of_frozen_cases_and_have_their_new_values() {
    let frozen =
        include_str!("../../releases/0.1/cases.jsonl").lines().map(|line| serde_json::from_str::<Case>(line).unwrap());
    let frozen: Vec<_> = frozen.collect();
    let lines = include_str!("../../releases/corrections-2.jsonl").lines();
    let device = Subject::reference().device().clone();
    assert!(lines.clone().count() > 0);
    for line in lines.map(|line| serde_json::from_str::<Json>(line).unwrap()) {
        let case = frozen.iter().find(|case| line["name"] == case.name).unwrap();
        assert!(
            corrections::may_change(case) && line["old_digest"].as_str() == case.digest.as_deref(),
            "{}",
            case.name
        );
        let mut scope = Scope::new(&device, Path::new(""));
        case.steps.iter().for_each(|step| assert!(scope.run(step).is_ok()));
        let Some((_, Item::Dense(result))) = scope.items.last() else { panic!("{}", case.name) };
        let found = serde_json::to_value(Data::of(result).ok().unwrap()).unwrap();
        for element in line["elements"].as_array().unwrap() {
            let bits = |value| case::json::bits(value, result.dtype()).ok().unwrap();
            let now = bits(&found[element["at"].as_u64().unwrap() as usize]);
            assert!(now == bits(&element["new"]) && now != bits(&element["old"]), "{}: {element}", case.name);
        }
    }
}
