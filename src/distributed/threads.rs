//! A group of threads, for several devices in one process.

use std::{
    fmt::Display,
    panic,
    sync::mpsc::{self, Receiver, Sender},
    thread,
};

use super::{Group, Transport};
use crate::{
    base::{
        error::{Error, Result, error},
        host,
    },
    observe::call::OnExit,
    runtime::Device,
};

/// A channel to each member and one from each. Every transfer follows an agreement, so few messages ever wait in one.
struct Channels {
    rank: usize,
    to: Vec<Sender<Vec<u8>>>,
    from: Vec<Receiver<Vec<u8>>>,
}

impl Channels {
    fn connected(size: usize) -> Vec<Self> {
        let mut all = Vec::from_iter((0..size).map(|rank| Self { rank, to: Vec::new(), from: Vec::new() }));
        for (from, to) in (0..size).flat_map(|from| (0..size).map(move |to| (from, to))) {
            let (sender, receiver) = mpsc::channel();
            all[from].to.push(sender);
            all[to].from.push(receiver);
        }
        all
    }
}

impl Transport for Channels {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.to.len()
    }

    fn exchange(&mut self, sends: &[(usize, &[u8])], receives: &mut [(usize, &mut [u8])]) -> Result<()> {
        let gone = |rank| error!(Distributed, "rank {rank} is gone");
        for &(rank, bytes) in sends {
            let mut message = host::with_capacity(bytes.len())?;
            message.extend_from_slice(bytes);
            self.to[rank].send(message).map_err(|_| gone(rank))?;
        }
        for (rank, buffer) in receives {
            buffer.copy_from_slice(&self.from[*rank].recv().map_err(|_| gone(*rank))?);
        }
        Ok(())
    }
}

impl Group {
    /// Runs `body` [together](Self::together) on one thread for each of `devices`, and gives the results in that order. The devices
    /// may be of different backends, and one may be listed several times.
    ///
    /// If `body` fails anywhere, this gives the error of the member in which it failed first. If it panics, so does this, once all threads have ended.
    pub fn threads<T: Send, E: From<Error> + Display + Send>(
        devices: &[Device],
        body: impl Fn(&Self) -> Result<T, E> + Sync,
    ) -> Result<Vec<T>, E> {
        let member = |channels: Channels, device: &Device| {
            let group = Self::new(channels, |_| Ok(device.clone()))?;
            let _leave = OnExit(|| group.leave());
            let outcome = group.together(|| body(&group));
            Ok::<_, Error>((outcome, group.culprit() == Some(group.rank())))
        };
        let outcomes = thread::scope(|scope| {
            let start =
                |(channels, device)| thread::Builder::new().spawn_scoped(scope, move || member(channels, device));
            let started = Vec::from_iter(Channels::connected(devices.len()).into_iter().zip(devices).map(start));
            let started = started.into_iter().collect::<Result<Vec<_>, _>>();
            started.map(|threads| Vec::from_iter(threads.into_iter().map(|thread| thread.join())))
        });
        let outcomes =
            outcomes.map_err(|why| error!(Unavailable, "a thread cannot start: {why}").in_op("Group::threads"))?;
        let outcomes = outcomes.into_iter().collect::<Result<Vec<_>, _>>();
        let mut outcomes =
            outcomes.unwrap_or_else(|payload| panic::resume_unwind(payload)).into_iter().collect::<Result<Vec<_>>>()?;
        outcomes.sort_by_key(|(outcome, is_culprit)| outcome.is_ok() || !is_culprit);
        outcomes.into_iter().map(|(outcome, _)| outcome).collect()
    }
}

#[test]
fn members_with_other_numerics_cannot_join() {
    let device = Device::new(crate::Backend::Cpu).unwrap();
    let join = |channels: Channels| {
        let (device, numerics) = (device.clone(), if channels.rank == 2 { 1 } else { 2 });
        thread::spawn(move || Group::join(Box::new(channels), Ok(device), numerics))
    };
    for thread in Vec::from_iter(Channels::connected(3).into_iter().map(join)) {
        let why = thread.join().unwrap().unwrap_err().to_string();
        assert!(
            why.contains("Rank 0 is at `numerics version 2") && why.contains("rank 2 at `numerics version 1"),
            "{why}"
        );
    }
}
