//! A group of the processes that `mpiexec` started.

use std::{
    mem::{self, ManuallyDrop},
    sync::{Arc, Weak},
    thread::{self, ThreadId},
    time::{Duration, Instant},
};

use mpi::{
    Threading,
    environment::{self, Universe},
    topology::SimpleCommunicator,
    traits::{Communicator, Destination, Source},
};

use super::{Group, Transport};
use crate::{
    base::{
        error::{Result, bail},
        sync::Mutex,
    },
    observe::call::named,
    runtime::Device,
};

/// MPI, as this library started it. The last group to drop it ends MPI.
struct Started {
    universe: Option<Universe>,
    thread: ThreadId,
}

impl Drop for Started {
    fn drop(&mut self) {
        // Only the thread that started MPI may end it, and only once.
        if self.thread != thread::current().id() || environment::is_finalized() {
            mem::forget(self.universe.take());
        }
    }
}

struct Mpi {
    /// A duplicate of the world, so that the program's own messages cannot meet ours.
    communicator: ManuallyDrop<SimpleCommunicator>,
    _started: Option<Arc<Started>>,
}

// SAFETY: `start` has checked that any thread may use a communicator.
unsafe impl Send for Mpi {}

impl Mpi {
    fn start() -> Result<Self> {
        static STARTED: Mutex<Weak<Started>> = Mutex::new(Weak::new());
        let mut earlier = STARTED.lock();
        let started = earlier.upgrade();
        if environment::is_finalized() {
            bail!(Unavailable, "MPI has been finalised, and cannot start again; keep a group for the whole program");
        }
        let new = |(universe, _)| Arc::new(Started { universe: Some(universe), thread: thread::current().id() });
        let started = started.or_else(|| mpi::initialize_with_threading(Threading::Multiple).map(new));
        *earlier = started.as_ref().map(Arc::downgrade).unwrap_or_default();
        if environment::threading_support() < Threading::Multiple {
            bail!(Unavailable, "MPI runs without MPI_THREAD_MULTIPLE");
        }
        Ok(Self { communicator: ManuallyDrop::new(SimpleCommunicator::world().duplicate()), _started: started })
    }
}

impl Drop for Mpi {
    fn drop(&mut self) {
        if !environment::is_finalized() {
            // SAFETY: nothing uses it after this.
            unsafe { ManuallyDrop::drop(&mut self.communicator) };
        }
    }
}

impl Transport for Mpi {
    fn rank(&self) -> usize {
        self.communicator.rank() as usize
    }

    fn size(&self) -> usize {
        self.communicator.size() as usize
    }

    fn exchange(&mut self, sends: &[(usize, &[u8])], receives: &mut [(usize, &mut [u8])]) -> Result<()> {
        if environment::is_finalized() {
            bail!(Unavailable, "MPI has been finalised");
        }
        let peer = |rank: usize| self.communicator.process_at_rank(rank as i32);
        mpi::request::scope(|scope| {
            let mut pending = Vec::new();
            pending.extend(
                receives.iter_mut().map(|(rank, buffer)| peer(*rank).immediate_receive_into(scope, &mut **buffer)),
            );
            pending.extend(sends.iter().map(|&(rank, bytes)| peer(rank).immediate_send(scope, bytes)));
            let start = Instant::now();
            while let Some(request) = pending.pop() {
                if let Err(unfinished) = request.test() {
                    pending.push(unfinished);
                    pause(start.elapsed());
                }
            }
        });
        Ok(())
    }
}

/// Lets others have the processor, which MPI's own wait would not. A member that has `waited` long sleeps between its polls.
fn pause(waited: Duration) {
    if waited < Duration::from_millis(20) { thread::yield_now() } else { thread::sleep(Duration::from_micros(100)) }
}

impl Group {
    /// Joins all the processes that `mpiexec` started. A program that was started without it is a group of one.
    ///
    /// `open` gives the device for this process's rank. Call this before anything that can fail, since MPI's start waits for all processes.
    ///
    /// This starts MPI unless the program has, and then ends it when the last group is left, which must be on the same thread. MPI
    /// cannot be started twice. A program that
    /// starts it must ask for `MPI_THREAD_MULTIPLE`, and leave the group before it ends MPI.
    ///
    /// # Errors
    /// [`Unavailable`](crate::ErrorKind::Unavailable) if MPI has ended or does not allow calls from any thread, and those of
    /// [`new`](Self::new).
    pub fn mpi(open: impl FnOnce(usize) -> Result<Device>) -> Result<Self> {
        Self::new(named("Group::mpi", Mpi::start)?, open)
    }
}
