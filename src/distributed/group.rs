//! The public `Group`, whose calls succeed in all its members or fail in all.

use std::{
    fmt,
    sync::{Arc, MutexGuard},
};

use super::link::{Link, Stance, Transport};
use crate::{
    base::{
        error::{Error, Result, bail, error},
        numerics::NUMERICS_VERSION,
        process::Process,
        sync::Mutex,
    },
    observe::{
        call::{OnExit, named},
        copies,
    },
    runtime::{Device, capture},
};

/// Rises whenever an op sends other messages than it did.
const PROTOCOL_VERSION: u32 = 1;

/// One member's handle to a group of processes or threads, each with a device of its own choice. A clone is the same member.
///
/// All members must make the same calls in the same order, on the group and on its sharded tensors. Such a call succeeds in all of
/// them or fails in all. A member that did not fail itself gets a [`Distributed`](crate::ErrorKind::Distributed) error, which names
/// the rank and the cause.
///
/// The group stays usable after that. But it is closed, so that every later call fails at once, if its members disagree about a
/// call, if one leaves, or if the transport fails. A member leaves when its last handle and its last sharded tensor are dropped.
#[derive(Clone)]
pub struct Group(Arc<Member>);

struct Member {
    rank: usize,
    size: usize,
    device: Device,
    link: Mutex<Link>,
    process: Process,
}

impl Group {
    /// Joins the group that `transport` connects, and waits for its other members. `open` gives the device for this member's rank.
    ///
    /// # Errors
    /// [`Distributed`](crate::ErrorKind::Distributed) if `open` fails in another member, or if the members differ in their
    /// [`NUMERICS_VERSION`] or in the version of their messages.
    pub fn new(transport: impl Transport + 'static, open: impl FnOnce(usize) -> Result<Device>) -> Result<Self> {
        let device = open(transport.rank());
        Self::join(Box::new(transport), device, NUMERICS_VERSION)
    }

    pub(super) fn join(transport: Box<dyn Transport>, device: Result<Device>, numerics: u32) -> Result<Self> {
        let (rank, size) = (transport.rank(), transport.size());
        if rank >= size {
            return Err(error!(Argument, "the transport has rank {rank}, which must be below its size of {size}")
                .in_op("Group::new"));
        }
        let (mut link, failure) = (Link::new(transport), device.as_ref().err().map(Error::to_string));
        link.intend(&format!("numerics version {numerics} and protocol version {PROTOCOL_VERSION}"));
        let agreed =
            link.agree(failure.as_deref().map_or(Stance::Ready, Stance::Failed)).map_err(|why| why.in_op("Group::new"));
        let device = device.and_then(|device| agreed.map(|()| device))?;
        Ok(Self(Arc::new(Member { rank, size, device, link: Mutex::new(link), process: Process::current() })))
    }

    /// This member's number, from 0.
    pub fn rank(&self) -> usize {
        self.0.rank
    }

    /// The number of members.
    pub fn size(&self) -> usize {
        self.0.size
    }

    /// The device that holds this member's shards.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// How many bytes this member has sent, with those that keep the members in step.
    pub fn bytes_sent(&self) -> u64 {
        self.0.link().bytes_sent
    }

    /// Runs `body`, and waits until all members have. If it fails in one, the others fail with that rank and its message, in their next
    /// call on the group or at the end of `body`.
    ///
    /// Put a program's whole work inside it, and any step that only some members take, such as saving a checkpoint.
    ///
    /// ```
    /// # use lockstride::{Device, Error, distributed::Group};
    /// # let device = Device::best()?;
    /// let messages = Group::threads(&[device.clone(), device], |group| {
    ///     let saved = group.together(|| if group.rank() == 0 { Err(Error::custom("the disk is full")) } else { Ok(()) });
    ///     Ok::<_, Error>(saved.unwrap_err().to_string())
    /// })?;
    /// assert!(messages[1].contains("rank 0 failed") && messages[1].contains("the disk is full"));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn together<T, E: From<Error> + fmt::Display>(&self, body: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        self.jointly("together", body)
    }

    /// Leaves the group now, although handles may remain. It waits until the others make their next call, which fails, or leave too.
    pub fn leave(&self) {
        self.0.link().leave();
    }

    /// As [`together`](Self::together), where all members must give the same description.
    pub(super) fn jointly<T, E: From<Error> + fmt::Display>(
        &self,
        about: &str,
        body: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let outcome = {
            let _inside = self.enter(about);
            body()
        };
        match (self.end_step(about, outcome.as_ref().err().map(E::to_string)), outcome) {
            (Err(why), Ok(_)) => Err(why.into()),
            (_, outcome) => outcome,
        }
    }

    /// Begins a step, which lasts until the result is dropped.
    fn enter(&self, about: &str) -> impl Sized + use<'_> {
        let mut link = self.0.link();
        link.intend(about);
        link.depth += 1;
        OnExit(|| self.0.link().depth -= 1)
    }

    fn end_step(&self, about: &str, failure: Option<String>) -> Result<()> {
        self.0.link().end_step(about.split(' ').next().unwrap_or_default(), failure.as_deref())
    }

    /// The rank whose failure caused the error at hand, if one did.
    pub(super) fn culprit(&self) -> Option<usize> {
        self.0.link().culprit
    }

    /// Runs the body of a public call, whose `arguments` all members must agree on. Its copies are messages and working memory.
    ///
    /// No device is locked meanwhile, since members that are threads may share one.
    #[track_caller]
    pub(super) fn call<T>(
        &self,
        op: &'static str,
        arguments: &dyn fmt::Debug,
        body: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let body = || {
            capture::refuse("a replay would send no messages")
                .and_then(|()| copies::ignore(body))
                .map_err(|why| why.in_op(op))
        };
        named(op, || self.jointly(&format!("{op} {arguments:?}"), body))
    }

    /// Agrees on `about`, which must settle the length of every message, and then moves them.
    pub(super) fn transfer(
        &self,
        about: &str,
        sends: Vec<(usize, &[u8])>,
        receives: Vec<(usize, &mut [u8])>,
    ) -> Result<()> {
        let mut link = self.0.link();
        link.intend(about);
        link.agree(Stance::Ready).and_then(|()| link.transfer(sends, receives))
    }

    pub(super) fn check_same(&self, other: &Self) -> Result<()> {
        if !Arc::ptr_eq(&self.0, &other.0) {
            bail!(Argument, "the operands belong to different groups");
        }
        Ok(())
    }
}

impl Member {
    fn link(&self) -> MutexGuard<'_, Link> {
        let mut link = self.link.lock();
        if !self.process.is_current() {
            link.disown();
        }
        link
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.link().leave();
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group")
            .field("rank", &self.rank())
            .field("size", &self.size())
            .field("device", self.device())
            .finish()
    }
}
