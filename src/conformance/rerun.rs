//! Runs blocking code on a device that cannot block, so that a browser can run the matrix and the benchmarks as they are.
//!
//! The code runs on a stand-in, which keeps a journal of its calls of the real device. A read whose bytes have not arrived ends
//! the attempt. Once they have, the code runs again from its start, and the journal answers every call that was made before. So
//! the device does each piece of work once. The code must make the same calls each time.

use std::{ops::Range, sync::Arc, time::Duration};

use crate::{
    backends::executor::{
        self, Download, Driver, Executor, Fence, Graph, KernelExecutor, Properties, Sink, TimestampQuery,
    },
    base::{
        error::{Result, bail},
        future::would_block,
        sync::Mutex,
    },
    ir::Buffer,
    observe::call,
    plan::{Submission, gpu::Limits},
    runtime::{Device, capture::making_constants},
};

/// Calls `work` with a stand-in for `real` until it runs to its end, or just once with `real` if that can block.
///
/// The last stand-in stays usable for calls that do not wait.
pub async fn unblocked<T>(real: &Device, mut work: impl FnMut(&Device) -> T) -> T {
    if real.properties().can_block {
        return work(real);
    }
    let journal = Arc::new(Mutex::new(Journal::default()));
    loop {
        let result = work(&StandIn { real: real.clone(), journal: Arc::clone(&journal), can_block: true }.open());
        let pending = std::mem::take(&mut journal.lock().pending);
        if pending.is_empty() {
            *journal.lock() = Journal { is_closed: true, ..Journal::default() };
            return result;
        }
        drop(result);
        for (at, download) in pending {
            let answer = download.await.map(|bytes| Answer::Bytes(Arc::new(bytes)));
            journal.lock().answers[at] = answer;
        }
        let mut journal = journal.lock();
        (journal.next, journal.state) = (0, State::Running);
    }
}

/// What one call of the real device gave.
#[derive(Clone)]
enum Answer {
    Done,
    Buffer(Buffer),
    Bytes(Arc<Vec<u8>>),
    Graph(Arc<Graph>),
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Running,
    /// A read has gone on without its bytes. More reads may join it, but nothing may be computed from them.
    Reading,
    Stopped,
}

#[derive(Default)]
struct Journal {
    answers: Vec<Result<Answer>>,
    /// The index of this attempt's next call.
    next: usize,
    /// The reads that this attempt has started, each with the index of its answer.
    pending: Vec<(usize, Download)>,
    state: State,
    /// Whether the last attempt is over, so that calls are only forwarded.
    is_closed: bool,
}

impl Journal {
    fn recall(&mut self) -> Option<Result<Answer>> {
        self.next += 1;
        self.answers.get(self.next - 1).cloned()
    }
}

struct StandIn {
    real: Device,
    journal: Arc<Mutex<Journal>>,
    can_block: bool,
}

fn strayed<T>() -> Result<T> {
    bail!(Driver, "the code made other calls when it ran again")
}

impl StandIn {
    fn open(self) -> Device {
        let device = Device::from_executor(self.real.info().clone(), Executor::Kernels(Box::new(self)));
        // The real device has the cache.
        device.set_cache_limit(Some(0));
        device
    }

    /// Makes a call that does not wait, unless an earlier attempt has made it.
    fn once(&self, call: impl FnOnce() -> Result<Answer>) -> Result<Answer> {
        let mut journal = self.journal.lock();
        if journal.is_closed {
            return call();
        }
        if journal.state != State::Running {
            journal.state = State::Stopped;
            return Err(would_block());
        }
        journal.recall().unwrap_or_else(|| {
            let answer = call();
            journal.answers.push(answer.clone());
            answer
        })
    }

    fn run_once(&self, call: impl FnOnce(&mut dyn KernelExecutor) -> Result<()>) -> Result<()> {
        match self.once(|| self.real.with_kernels(call).map(|()| Answer::Done))? {
            Answer::Done => Ok(()),
            _ => strayed(),
        }
    }
}

impl Driver for StandIn {
    fn properties(&self) -> Properties {
        Properties { is_stand_in: true, can_block: self.can_block, ..self.real.properties() }
    }

    fn allocate(&mut self, bytes: usize) -> Result<Buffer> {
        match self.once(|| making_constants(|| self.real.allocate(bytes, 1)).map(Answer::Buffer))? {
            Answer::Buffer(buffer) if buffer.bytes() == bytes => Ok(buffer),
            _ => strayed(),
        }
    }

    fn write(&mut self, buffer: &Buffer, offset: usize, data: &[u8]) -> Result<()> {
        self.run_once(|real| real.write(buffer, offset, data))
    }

    fn read(&mut self, buffer: &Buffer, offset: usize, data: &mut [u8]) -> Result<()> {
        let mut journal = self.journal.lock();
        if journal.is_closed || journal.state == State::Stopped {
            return Err(would_block());
        }
        match journal.recall().transpose()? {
            Some(Answer::Bytes(bytes)) if bytes.len() == data.len() => {
                data.copy_from_slice(&bytes);
                return Ok(());
            }
            Some(_) => return strayed(),
            None => {}
        }
        let started = self.real.with_kernels(|real| real.start_read(buffer, offset..offset + data.len()));
        let at = journal.answers.len();
        journal.answers.push(Ok(Answer::Done));
        journal.pending.push((at, started.unwrap_or_else(|why| Box::pin(std::future::ready(Err(why))))));
        // An op acts on what it reads. The matrix only compares it, so its own reads can share one wait.
        let is_needed = call::current().is_some() && !data.is_empty();
        journal.state = if is_needed { State::Stopped } else { State::Reading };
        if is_needed { Err(would_block()) } else { Ok(()) }
    }

    fn stream(&mut self, buffer: &Buffer, bytes: Range<usize>, sink: Sink<'_>) -> Result<()> {
        executor::stream_by_reading(self, buffer, bytes, sink)
    }

    fn copy(&mut self, from: &Buffer, to: &Buffer) -> Result<()> {
        self.run_once(|real| real.copy(from, to))
    }

    fn wait(&mut self) -> Result<()> {
        self.read(Buffer::none(), 0, &mut [])
    }
}

impl KernelExecutor for StandIn {
    fn limits(&self) -> Limits {
        self.real.target().limits().expect("the host can block")
    }

    fn submit(&mut self, submission: Submission<'_>) -> Result<()> {
        self.run_once(|real| real.submit(submission))
    }

    fn instantiate(&mut self, steps: &[Submission<'_>]) -> Result<Graph> {
        match self
            .once(|| self.real.with_kernels(|real| real.instantiate(steps)).map(|new| Answer::Graph(new.into())))?
        {
            Answer::Graph(graph) => Ok(Box::new(graph)),
            _ => strayed(),
        }
    }

    fn replay(&mut self, graph: &Graph, changed: &[(usize, Submission<'_>)]) -> Result<()> {
        let graph: &Arc<Graph> = graph.downcast_ref().expect("this executor made it");
        self.run_once(|real| real.replay(graph, changed))
    }

    fn start_read(&mut self, buffer: &Buffer, bytes: Range<usize>) -> Result<Download> {
        self.real.with_kernels(|real| real.start_read(buffer, bytes))
    }

    /// The kernels are the real device's.
    fn unload_kernels(&mut self) {}

    // Profiles and tickets depend on the time, which a second attempt could not repeat.

    fn compile(&mut self, _: Submission<'_>, _: usize) -> Result<bool> {
        Err(would_block())
    }

    fn submit_timed(&mut self, _: Submission<'_>) -> Result<Option<TimestampQuery>> {
        Err(would_block())
    }

    fn read_times(&mut self, _: Vec<TimestampQuery>) -> Result<Vec<Range<Duration>>> {
        Err(would_block())
    }

    fn fence(&mut self) -> Result<Fence> {
        Err(would_block())
    }

    fn has_passed(&mut self, _: &Fence, _: bool) -> Result<bool> {
        Err(would_block())
    }
}

/// A stand-in for a device with kernels that refuses to block, as a browser's does.
#[cfg(test)]
pub(crate) fn like_a_browser(real: &Device) -> Device {
    let journal = Arc::new(Mutex::new(Journal { is_closed: true, ..Journal::default() }));
    StandIn { real: real.clone(), journal, can_block: false }.open()
}

#[test]
fn the_matrix_runs_on_a_device_that_cannot_block() {
    use super::{matrix::Matrix, quick::quick};

    let Some(real) = crate::testing::optional("cuda", Device::new(crate::Backend::Cuda)) else { return };
    let mut matrix = Matrix::new(1, None);
    matrix.add_open(&like_a_browser(&real));
    for mut suite in quick(0) {
        // These wait several times in one step, and some are replayed.
        suite.cases.retain(|case| ["unique", "index_add_", "bmm", "add_", "view", "sparse"].contains(&case.op()));
        let row = pollster::block_on(matrix.run_async(&suite, |_, _| ()));
        let messages = Vec::from_iter(row.results[1].findings.iter().map(|finding| &finding.message));
        assert_eq!(
            (row.results[1].passed, &row.results[1].digest),
            (row.cases, &row.results[0].digest),
            "{messages:?}"
        );
    }
}
