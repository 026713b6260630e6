//! The public `Transport`, and the protocol that keeps the members of a group in step.
//!
//! Data moves only right after an *agreement*, in which all members learn whether any has failed or left, and whether all are about
//! to do the same. Every agreement sends the same messages. So a member that fails, wherever it is in its program, can join the one
//! that the others reach next, and nobody is left waiting.
//!
//! Steps nest, as a call does inside `Group::together`. A member that ends a step keeps agreeing until all have left the steps
//! within it. So however each handles an error, all are at the same place in their programs when the failed step ends.

use sha2::{Digest, Sha256};

use crate::base::error::{Error, Result, error, shortened};

/// An engine that moves bytes between the members of a [`Group`](super::Group). It never sees what they mean.
///
/// Any method that a later release adds will have a default.
pub trait Transport: Send {
    /// This member's number, from 0.
    fn rank(&self) -> usize;

    /// The number of members.
    fn size(&self) -> usize;

    /// Sends each message to its rank, fills each buffer with the next message from its rank, and returns when all that is done.
    ///
    /// The transfers must proceed together, as with `MPI_Isend`, `MPI_Irecv` and `MPI_Waitall`. Each list names a rank at most once, and
    /// never this member. A message has the length of its buffer, which is from 1 byte to 1 GiB. An error closes the group.
    fn exchange(&mut self, sends: &[(usize, &[u8])], receives: &mut [(usize, &mut [u8])]) -> Result<()>;
}

/// Longer messages go in pieces, since MPI counts in 32 bits.
const LONGEST: usize = 1 << 30;

/// The size of a message that explains a failure.
const TEXT: usize = 2048;

/// What a member brings to an agreement.
#[derive(Clone, Copy)]
pub(super) enum Stance<'a> {
    Ready,
    Failed(&'a str),
    Leaving,
}

/// What an agreement has found so far. Merging takes the least of each pair, whose second number is a rank, and the greatest depth. Releases that differ can
/// tell each other so only while this and `TEXT` stay as they are.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Findings {
    /// Its first number is 0 for a member that leaves, 1 for one that failed, and otherwise 2.
    gravest: [u64; 2],
    least_hash: [u64; 2],
    /// The hash is inverted here, so that its least is the greatest.
    greatest_hash: [u64; 2],
    /// The most steps that any member is inside.
    depth: u64,
}

pub(super) struct Link {
    /// Once the group is closed, this is the reason.
    transport: Result<Box<dyn Transport>>,
    rank: usize,
    size: usize,
    /// What this member has set out to do since the last agreement.
    intent: String,
    /// How many steps this member is inside, and the most that any was at the last agreement.
    pub depth: u64,
    deepest: u64,
    /// If the last agreement failed, the first rank to have failed since one succeeded.
    pub culprit: Option<usize>,
    has_left: bool,
    pub bytes_sent: u64,
}

impl Link {
    pub(super) fn new(transport: Box<dyn Transport>) -> Self {
        let (rank, size) = (transport.rank(), transport.size());
        Self {
            transport: Ok(transport),
            rank,
            size,
            intent: String::new(),
            depth: 0,
            deepest: 0,
            culprit: None,
            has_left: false,
            bytes_sent: 0,
        }
    }

    /// Notes something that all members must be doing, for the next agreement to compare.
    pub(super) fn intend(&mut self, what: &str) {
        self.intent += if self.intent.is_empty() { "" } else { "; " };
        self.intent += what;
    }

    /// Succeeds in all members if all are ready with the same intent, and otherwise fails in all.
    pub(super) fn agree(&mut self, stance: Stance<'_>) -> Result<()> {
        let agreed = self.compare(stance);
        self.intent.clear();
        agreed.inspect(|()| self.culprit = None)
    }

    /// Ends a step that this member is no longer inside, and in which it had this `failure`. It is an error if any member had one.
    pub(super) fn end_step(&mut self, name: &str, failure: Option<&str>) -> Result<()> {
        if self.has_left {
            return Ok(());
        }
        self.intend(&format!("the end of {name}"));
        let agreed = self.agree(failure.map_or(Stance::Ready, Stance::Failed));
        while let Err(why) = &agreed
            && (self.transport.is_ok() && self.deepest > self.depth)
        {
            _ = self.agree(Stance::Failed(failure.unwrap_or(why.message())));
        }
        agreed
    }

    pub(super) fn leave(&mut self) {
        self.has_left = true;
        _ = self.agree(Stance::Leaving);
    }

    fn compare(&mut self, stance: Stance<'_>) -> Result<()> {
        let (rank, hash) = (self.rank as u64, bytemuck::pod_read_unaligned::<u64>(&Sha256::digest(&self.intent)[..8]));
        let (gravity, text) = match stance {
            Stance::Leaving => (0, String::new()),
            Stance::Failed(why) => (1, why.to_owned()),
            Stance::Ready => (2, self.intent.clone()),
        };
        let own = Findings {
            gravest: [gravity, rank],
            least_hash: [hash, rank],
            greatest_hash: [!hash, rank],
            depth: self.depth,
        };
        let found = self.disseminate(own)?;
        self.deepest = found.depth;
        match found {
            Findings { gravest: [0, rank], .. } => {
                Err(self.close(error!(Distributed, "rank {rank} has left the group")))
            }
            Findings { gravest: [1, rank], .. } => {
                self.culprit.get_or_insert(rank as usize);
                Err(error!(Distributed, "rank {rank} failed: {}", self.hear(rank as usize, &text)?))
            }
            Findings { least_hash: [least, a], greatest_hash: [greatest, b], .. } if least != !greatest => {
                let [a, b] = [a.min(b), a.max(b)].map(|rank| rank as usize);
                let (first, second) = (self.hear(a, &text)?, self.hear(b, &text)?);
                // Their programs may be out of step from here on, so that later calls could match by accident.
                Err(self.close(error!(
                    Distributed,
                    "the ranks disagree. Rank {a} is at `{first}`, and rank {b} at `{second}`"
                )))
            }
            _ => Ok(()),
        }
    }

    /// Merges all members' findings in log₂ `size` rounds, by the dissemination of Hensgen, Finkel and Manber (1988).
    fn disseminate(&mut self, mut own: Findings) -> Result<Findings> {
        self.transport.as_ref().map_err(Error::clone)?;
        for distance in (0..self.size.next_power_of_two().ilog2()).map(|round| 1 << round) {
            let (mut other, [next, previous]) =
                (own, [distance, self.size - distance].map(|by| (self.rank + by) % self.size));
            self.transfer(
                vec![(next, bytemuck::bytes_of(&own))],
                vec![(previous, bytemuck::bytes_of_mut(&mut other))],
            )?;
            own = Findings {
                gravest: own.gravest.min(other.gravest),
                least_hash: own.least_hash.min(other.least_hash),
                greatest_hash: own.greatest_hash.min(other.greatest_hash),
                depth: own.depth.max(other.depth),
            };
        }
        Ok(own)
    }

    /// Gives every member the `text` of the member `speaker`.
    fn hear(&mut self, speaker: usize, text: &str) -> Result<String> {
        let mut bytes = shortened(text, TEXT).into_bytes();
        bytes.resize(TEXT, 0);
        match speaker == self.rank {
            true => self.transfer(
                (0..self.size).filter(|&rank| rank != speaker).map(|rank| (rank, &bytes[..])).collect(),
                vec![],
            )?,
            false => self.transfer(vec![], vec![(speaker, &mut bytes)])?,
        }
        Ok(String::from_utf8_lossy(&bytes).trim_end_matches('\0').into())
    }

    /// Moves messages of any length, whose lengths both sides know.
    pub(super) fn transfer(&mut self, sends: Vec<(usize, &[u8])>, receives: Vec<(usize, &mut [u8])>) -> Result<()> {
        let mut sends = Vec::from_iter(sends.into_iter().map(|(to, bytes)| (to, bytes.chunks(LONGEST))));
        let mut receives = Vec::from_iter(receives.into_iter().map(|(from, bytes)| (from, bytes.chunks_mut(LONGEST))));
        loop {
            let outgoing = Vec::from_iter(sends.iter_mut().filter_map(|(to, rest)| Some((*to, rest.next()?))));
            let mut incoming =
                Vec::from_iter(receives.iter_mut().filter_map(|(from, rest)| Some((*from, rest.next()?))));
            if outgoing.is_empty() && incoming.is_empty() {
                return Ok(());
            }
            if let Err(why) = self.transport.as_mut().map_err(|why| why.clone())?.exchange(&outgoing, &mut incoming) {
                return Err(self.close(error!(
                    Distributed,
                    "the transport of rank {} failed: {}",
                    self.rank,
                    why.message()
                )));
            }
            self.bytes_sent += outgoing.iter().map(|(_, piece)| piece.len() as u64).sum::<u64>();
        }
    }

    /// Drops the transport, so that every later call fails at once for this `reason`, which it returns.
    fn close(&mut self, reason: Error) -> Error {
        self.transport = Err(reason.clone());
        reason
    }

    /// Closes it without touching the transport, which belongs to the process that this one was forked from.
    pub(super) fn disown(&mut self) {
        let reason = error!(Distributed, "the group belongs to the process that this one was forked from");
        std::mem::forget(std::mem::replace(&mut self.transport, Err(reason)));
    }
}
