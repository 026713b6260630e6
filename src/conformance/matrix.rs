//! The conformance matrix: runs suites on the reference and on devices, and tallies the verdicts. `lockstride conform`
//! and the tests call it.

use std::{
    collections::{BTreeMap, HashSet},
    path::{Path, PathBuf},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use web_time::Instant;

use rayon::prelude::*;

use super::{
    case::Case,
    corrections, digests, fuzz,
    report::{Cell, Column, Finding, Kind, OpDigests, Row},
    shrink::shrink,
    subject::{Flaw, Setting, Subject, Verdict, verdict},
    suites::Suite,
};
use crate::{
    backends::{self, DeviceInfo},
    base::{dtype::DType, file, future::complete, sync::Mutex},
    runtime::Device,
};

/// The most findings that are kept for one suite on one device.
const FINDINGS: usize = 20;

/// What one case gave in one column.
struct CaseResult {
    finding: Option<Finding>,
    digest: [u8; 32],
    time: Duration,
}

/// The devices to judge. Compiling kernels takes most of the time, so several workers each open their own.
pub struct Matrix {
    columns: Vec<Column>,
    /// For each worker, its own open device for each column after the reference, or `None` where it has none.
    devices_by_worker: Vec<Vec<Option<Subject>>>,
    /// Where failing cases are written.
    folder: Option<PathBuf>,
    /// The suite and column of each failure that has been saved. Only the first of each pair is.
    saved: Mutex<HashSet<(String, usize)>>,
}

impl Matrix {
    pub fn new(workers: usize, folder: Option<PathBuf>) -> Self {
        let description = "a plain reading of each op, one scalar at a time".into();
        let columns = vec![Column { id: "reference".into(), description, ..Column::default() }];
        Self { columns, devices_by_worker: vec![Vec::new(); workers.max(1)], folder, saved: Mutex::default() }
    }

    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    pub fn add(&mut self, info: &DeviceInfo) {
        let open = || backends::open(info.backend, info.index).map(|executor| Subject::new(info, executor));
        let id = format!("{}:{}", info.backend, info.index);
        // wgpu's GL devices share one context, and panic if they must wait long for it.
        let copies = if info.driver.starts_with("gl") { 1 } else { self.devices_by_worker.len() };
        let mut opened: Vec<_> = (0..copies).into_par_iter().map(|_| open()).collect();
        let first = match opened.remove(0) {
            Ok(first) => first,
            Err(why) => return self.add_absent(id, info.name.clone(), why.message().into()),
        };
        self.add_subject(first);
        for (subjects, own) in self.devices_by_worker.iter_mut().skip(1).zip(opened.into_iter().flatten()) {
            subjects.pop();
            subjects.push(Some(own));
        }
    }

    /// Adds a device that is open already, which all workers share.
    pub fn add_open(&mut self, device: &Device) {
        self.add_subject(Subject::on(device.clone()));
    }

    pub(super) fn add_subject(&mut self, subject: Subject) {
        let (device, info) = (subject.device(), subject.device().info());
        let [single, double] = [DType::F32, DType::F64].map(|dtype| device.arithmetic(dtype));
        let description = format!("{} [{}; {}; f32 {single}, f64 {double}]", info.name, info.kind, info.driver);
        let id = format!("{}:{}", info.backend, info.index);
        self.columns.push(Column { id, description, kind: Some(Kind::of(info)), unavailable: None });
        self.devices_by_worker.iter_mut().for_each(|subjects| subjects.push(Some(subject.clone())));
    }

    pub fn add_absent(&mut self, id: String, description: String, why: String) {
        self.columns.push(Column { id, description, kind: None, unavailable: Some(why) });
        self.devices_by_worker.iter_mut().for_each(|subjects| subjects.push(None));
    }

    /// Calls `progress` with the name of each case as it ends.
    pub fn run(&self, suites: &[Suite], progress: &(dyn Fn(&str) + Sync)) -> Vec<Row> {
        // Cases of one dtype share most of their kernels, so they go to one worker.
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (number, suite) in suites.iter().enumerate() {
            for (at, case) in suite.cases.iter().enumerate() {
                groups.entry(case.steps.iter().find_map(|step| step["dtype"].as_str())).or_default().push((number, at));
            }
        }
        let mut groups: Vec<_> = groups.into_values().collect();
        groups.sort_by_key(|group| std::cmp::Reverse(group.len()));

        let results = Mutex::new(BTreeMap::new());
        self.share(|subjects, group| {
            for &(number, at) in groups.get(group)? {
                let (suite, case) = (&suites[number], &suites[number].cases[at]);
                let judged = complete(self.judge(subjects, &suite.name, &suite.folder, case));
                results.lock().insert((number, at), judged);
                progress(&case.name);
            }
            Some(())
        });
        let results = results.into_inner();
        let of_suite = |number| Vec::from_iter(results.range((number, 0)..(number + 1, 0)).map(|(_, results)| results));
        suites.iter().enumerate().map(|(number, suite)| self.row(suite, &of_suite(number))).collect()
    }

    /// Runs one suite on this thread, on devices that need not be able to block. As each case ends, `progress` gets its failure or
    /// its skip in each column.
    pub async fn run_async(&self, suite: &Suite, mut progress: impl FnMut(&Case, &[Option<&Finding>])) -> Row {
        let mut results = Vec::new();
        for case in &suite.cases {
            let judged = self.judge(&self.devices_by_worker[0], &suite.name, &suite.folder, case).await;
            progress(case, &Vec::from_iter(judged.iter().map(|result| result.as_ref()?.finding.as_ref())));
            results.push(judged);
        }
        self.row(suite, &Vec::from_iter(&results))
    }

    fn row(&self, suite: &Suite, results: &[&Vec<Option<CaseResult>>]) -> Row {
        let mut row = self.tally(&suite.name, digests::fingerprint(&suite.cases, &suite.folder), results);
        row.corrected_ops =
            suite.cases.iter().filter(|case| corrections::may_change(case)).map(|case| case.op().into()).collect();
        if suite.cases.iter().all(|case| case.digest.is_some()) {
            row.ops = self.digests_by_op(suite, results);
        } else {
            let on_reference = results.iter().filter_map(|results| Some(results[0].as_ref()?.digest));
            digests::hold_to_committed(&mut row, suite, on_reference);
        }
        row
    }

    /// Runs random programs until the time is up, or until one fails.
    pub fn fuzz(&self, seed: u64, time: Duration, progress: &(dyn Fn(&str) + Sync)) -> Row {
        let (start, results) = (Instant::now(), Mutex::new(Vec::new()));
        self.share(|subjects, number| {
            let case = fuzz::program(seed, number);
            let judged = complete(self.judge(subjects, "fuzz", Path::new(""), &case));
            results.lock().push(judged);
            progress(&case.name);
            (start.elapsed() < time && !self.saved.lock().iter().any(|(suite, _)| suite == "fuzz")).then_some(())
        });
        let results = results.into_inner();
        let mut row = self.tally("fuzz", String::new(), &results.iter().collect::<Vec<_>>());
        // Drop the digests, since another run would finish a different number of programs.
        row.results.iter_mut().for_each(|cell| cell.digest = None);
        row
    }

    /// Hands rising numbers to the workers, each of which stops at its first `None`.
    fn share(&self, work: impl Fn(&[Option<Subject>], usize) -> Option<()> + Sync) {
        let next = AtomicUsize::new(0);
        let drain = |subjects| while work(subjects, next.fetch_add(1, Relaxed)).is_some() {};
        std::thread::scope(|scope| {
            self.devices_by_worker[1..].iter().for_each(|subjects| drop(scope.spawn(|| drain(subjects))));
            drain(&self.devices_by_worker[0]);
        });
    }

    /// Runs one case on the reference and on a worker's devices. A column with no device gets `None`.
    async fn judge(
        &self,
        subjects: &[Option<Subject>],
        suite: &str,
        folder: &Path,
        case: &Case,
    ) -> Vec<Option<CaseResult>> {
        let judged = |column: usize, subject: Option<&Subject>, start: Instant, (verdict, digest)| {
            let time = start.elapsed();
            let finding = match verdict {
                Verdict::Passed => None,
                Verdict::Skipped(message) => Some(Finding { skipped: true, ..Finding::new(&case.name, message) }),
                Verdict::Failed(flaw) => Some(self.failure((suite, column), folder, case, subject, flaw)),
            };
            CaseResult { finding, digest, time }
        };
        let (start, own) = (Instant::now(), Setting::default());
        let want = (!case.is_huge).then(|| Subject::reference().observe(case, folder, own).0);
        let on_reference = match &want {
            Some(want) => match (verdict(case, want, None, own), want.refusal()) {
                // A user's case may pass a limit of the library itself.
                (Verdict::Failed(_), Some(why)) if !case.is_built_in => (Verdict::Skipped(why.into()), want.digest()),
                (verdict, _) => (verdict, want.digest()),
            },
            None => {
                (Verdict::Skipped("too large for it, so the case's own `expect` judges the devices".into()), [0; 32])
            }
        };
        // If the case exceeds the host's limits, there is no reference result to compare with.
        let beyond =
            if let (Verdict::Skipped(why), Some(_)) = (&on_reference.0, &want) { Some(why.clone()) } else { None };
        let mut results = vec![Some(judged(0, None, start, on_reference))];
        for (column, subject) in (1..).zip(subjects) {
            let start = Instant::now();
            let verdict = match (subject, &beyond) {
                (None, _) => None,
                (_, Some(why)) => Some((Verdict::Skipped(format!("the reference cannot run it: {why}")), [0; 32])),
                (Some(subject), None) => Some(subject.judge_async(case, folder, want.as_ref()).await),
            };
            results.push(verdict.map(|verdict| judged(column, subject.as_ref(), start, verdict)));
        }
        results
    }

    /// Describes a failure. The first failure of a suite on a device is also shrunk and saved.
    fn failure(
        &self,
        (suite, column): (&str, usize),
        folder: &Path,
        case: &Case,
        subject: Option<&Subject>,
        flaw: Flaw,
    ) -> Finding {
        let mut finding = Finding { setting: flaw.setting, ..Finding::new(&case.name, flaw.message) };
        let (true, Some(target)) = (self.saved.lock().insert((suite.into(), column)), &self.folder) else {
            return finding;
        };
        let shrunk = subject.and_then(|subject| shrink(case, folder, subject, flaw.setting));
        if let Some((small, flaw)) = &shrunk {
            finding.message +=
                &format!("\nshrunk from {} steps to {}: {}", case.steps.len(), small.steps.len(), flaw.message);
        }
        let case = shrunk.map_or_else(|| Case { setting: Some(flaw.setting), ..case.clone() }, |(small, _)| small);
        let name = format!("{suite}-{}", self.columns[column].id).replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let path = target.join(name + ".json");
        match std::fs::create_dir_all(target).and_then(|()| file::replace(&path, |file| case.write(folder, file))) {
            Ok(()) => finding.file = Some(path.display().to_string()),
            Err(why) => finding.message += &format!("\n{} could not be written: {why}", path.display()),
        }
        finding
    }

    /// For each op of a frozen suite, the digest on each device that ran all of that op's cases.
    fn digests_by_op(&self, suite: &Suite, results: &[&Vec<Option<CaseResult>>]) -> Vec<OpDigests> {
        let mut by_op = BTreeMap::<_, Vec<_>>::new();
        suite
            .cases
            .iter()
            .zip(results)
            .for_each(|(case, results)| by_op.entry(case.op()).or_default().push((case, results)));
        type CaseResults = Vec<Option<CaseResult>>;
        let digests_of = |(op, cases): (&str, Vec<(&Case, &&CaseResults)>)| {
            let on_device = |(column, Column { id, .. }): (usize, &Column)| {
                let ran = |result: &&CaseResult| result.finding.as_ref().is_none_or(|finding| !finding.skipped);
                let each = cases.iter().map(|(_, results)| Some(results[column].as_ref().filter(ran)?.digest));
                Some((id.clone(), digests::joined(each.collect::<Option<Vec<_>>>()?.into_iter())))
            };
            OpDigests {
                name: op.into(),
                fingerprint: digests::fingerprint(cases.iter().map(|(case, _)| *case), &suite.folder),
                digests: self.columns.iter().enumerate().skip(1).filter_map(on_device).collect(),
            }
        };
        by_op.into_iter().map(digests_of).collect()
    }

    fn tally(&self, name: &str, fingerprint: String, results: &[&Vec<Option<CaseResult>>]) -> Row {
        let cell = |(column, Column { id, .. }): (usize, &Column)| {
            let judged = || results.iter().filter_map(|results| results[column].as_ref());
            let mut findings: Vec<_> = judged().filter_map(|result| result.finding.clone()).collect();
            let (passed, failed) =
                (judged().count() - findings.len(), findings.iter().filter(|finding| !finding.skipped).count());
            findings.sort_by_key(|finding| (finding.skipped, finding.file.is_none()));
            findings.truncate(FINDINGS);
            let digest = digests::joined(judged().map(|result| result.digest));
            let (skipped, seconds) =
                (results.len() - passed - failed, judged().map(|result| result.time).sum::<Duration>());
            let (digest, seconds) = ((skipped == 0).then_some(digest), seconds.as_millis() as f64 / 1e3);
            Cell { device: id.clone(), passed, failed, skipped, seconds, digest, findings }
        };
        Row {
            name: name.into(),
            cases: results.len(),
            fingerprint,
            ops: Vec::new(),
            pins: String::new(),
            corrected_ops: Default::default(),
            results: self.columns.iter().enumerate().map(cell).collect(),
        }
    }
}
