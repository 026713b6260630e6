//! Moves parts of tensors, and single numbers, between the members of a group.

use std::{ops::Range, rc::Rc};

use super::Group;
use crate::{
    backends::Backend,
    base::{dtype::DType, error::Result, host, layout::Layout},
    tensor::Tensor,
};

/// A contiguous tensor that no other thread can reach, with its bytes where the transport can use them.
struct Message {
    tensor: Tensor,
    /// The bytes, unless the tensor's own memory is the host's.
    staged: Option<Vec<u8>>,
}

impl Message {
    fn of(tensor: Tensor) -> Result<Self> {
        let staged =
            (!is_on_the_host(&tensor)).then(|| host::zeroed(tensor.numel() * tensor.dtype().size())).transpose()?;
        Ok(Self { tensor, staged })
    }

    fn outgoing(part: Tensor) -> Result<Self> {
        let is_private = part.fills_storage() && part.buffer().handles() == 1;
        let mut this = Self::of(if is_private { part } else { part.expr().packed()? })?;
        this.staged.iter_mut().try_for_each(|bytes| this.tensor.device().read(this.tensor.buffer(), 0, bytes))?;
        Ok(this)
    }

    /// A message for `section` of a new tensor, which on the CPU may arrive in place.
    fn incoming(section: &Tensor) -> Result<Self> {
        let this = Self::of(match section.is_contiguous() && is_on_the_host(section) {
            true => section.alias(),
            false => Tensor::unwritten(Layout::of(section.shape())?, section.dtype(), section.device())?,
        })?;
        // A transport is safe code, and so must not be lent memory that was never written.
        this.staged.is_none().then(|| this.tensor.fill_(0)).transpose().map(|_| this)
    }

    fn memory(&self) -> *mut [u8] {
        let size = self.tensor.dtype().size();
        let start = self.tensor.buffer().address().unwrap_or_default() + self.tensor.offset() * size;
        std::ptr::slice_from_raw_parts_mut(std::ptr::with_exposed_provenance_mut(start), self.tensor.numel() * size)
    }

    fn bytes(&self) -> &[u8] {
        // SAFETY: the tensor keeps this memory of the host alive, and nothing writes to it meanwhile.
        self.staged.as_deref().unwrap_or_else(|| unsafe { &*self.memory() })
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        let memory = self.memory();
        // SAFETY: the tensor keeps this memory of the host alive, and the sections of a result do not overlap.
        self.staged.as_deref_mut().unwrap_or_else(|| unsafe { &mut *memory })
    }

    fn deliver(self, section: &Tensor) -> Result<()> {
        self.staged.iter().try_for_each(|bytes| self.tensor.device().write(self.tensor.buffer(), 0, bytes))?;
        if self.tensor.shares_storage(section) { Ok(()) } else { section.assign(self.tensor) }
    }
}

fn is_on_the_host(tensor: &Tensor) -> bool {
    tensor.device().backend() == Backend::Cpu && tensor.buffer().address().is_some()
}

/// The new tensor that an exchange fills. What each rank sends becomes the slices that `places` lists for it along `dim`.
pub(super) struct Arrival<'a> {
    pub shape: &'a [usize],
    pub dtype: DType,
    pub dim: usize,
    pub places: &'a [Range<usize>],
}

impl Group {
    /// Sends `part(rank)` to each rank, this one included. All members must give the same `about`, and their earlier
    /// agreements must settle what each sends.
    pub(super) fn exchange(
        &self,
        about: &str,
        part: &dyn Fn(usize) -> Result<Tensor>,
        arrival: Arrival<'_>,
    ) -> Result<Tensor> {
        let Arrival { shape, dtype, dim, places } = arrival;
        let result = Tensor::unwritten(Layout::of(shape)?, dtype, self.device())?;
        let (mut outgoing, mut incoming) = (Vec::<(usize, Rc<Message>)>::new(), Vec::new());
        // The last view that was packed. Several ranks often get the same one.
        let mut last = None;
        for (rank, place) in places.iter().enumerate() {
            let (part, section) = (part(rank)?, result.narrow(dim, place.start, place.len())?);
            if rank == self.rank() {
                (section.numel() > 0).then(|| section.assign(part)).transpose()?;
                continue;
            }
            if section.numel() > 0 {
                incoming.push((rank, Message::incoming(&section)?, section));
            }
            if part.numel() > 0 {
                let is_repeated = last
                    .as_ref()
                    .is_some_and(|last: &Tensor| last.shares_storage(&part) && last.layout() == part.layout());
                last = (part.buffer().handles() > 1).then(|| part.alias());
                let message = match outgoing.last() {
                    Some((_, same)) if is_repeated => Rc::clone(same),
                    _ => Rc::new(Message::outgoing(part)?),
                };
                outgoing.push((rank, message));
            }
        }
        self.transfer(
            &format!("{about} of {dtype}"),
            outgoing.iter().map(|(rank, message)| (*rank, message.bytes())).collect(),
            incoming.iter_mut().map(|(rank, message, _)| (*rank, message.bytes_mut())).collect(),
        )?;
        drop(outgoing);
        incoming.into_iter().try_for_each(|(_, message, section)| message.deliver(&section)).map(|()| result)
    }

    /// Sends `number(rank)` to each rank, and gives the number that each sent here.
    pub(super) fn trade(&self, number: &dyn Fn(usize) -> usize) -> Result<Vec<usize>> {
        let sent = Vec::from_iter((0..self.size()).map(|rank| (number(rank) as u64).to_le_bytes()));
        let mut received = sent.clone();
        self.transfer(
            "numbers",
            sent.iter().map(|bytes| &bytes[..]).enumerate().filter(|(rank, _)| *rank != self.rank()).collect(),
            received
                .iter_mut()
                .map(|bytes| &mut bytes[..])
                .enumerate()
                .filter(|(rank, _)| *rank != self.rank())
                .collect(),
        )?;
        Ok(received.into_iter().map(|bytes| u64::from_le_bytes(bytes) as usize).collect())
    }

    /// Sends `count(rank)` to each rank, and lays the counts that arrive end to end.
    pub(super) fn trade_counts(&self, count: &dyn Fn(usize) -> usize) -> Result<Vec<Range<usize>>> {
        let after = |end: &mut usize, count: usize| Some(std::mem::replace(end, end.saturating_add(count))..*end);
        Ok(self.trade(count)?.into_iter().scan(0, after).collect())
    }

    /// Sends the slices of `tensor` along `dim` that `sent` lists for each rank. What arrives is laid out as in `received`.
    pub(super) fn exchange_slices(
        &self,
        tensor: &Tensor,
        dim: usize,
        [sent, received]: [&[Range<usize>]; 2],
    ) -> Result<Tensor> {
        self.exchange_along(tensor, dim, &|rank| tensor.narrow(dim, sent[rank].start, sent[rank].len()), received)
    }

    /// As [`exchange`](Self::exchange), where every part is `like` this tensor but for its size along `dim`.
    pub(super) fn exchange_along(
        &self,
        like: &Tensor,
        dim: usize,
        part: &dyn Fn(usize) -> Result<Tensor>,
        places: &[Range<usize>],
    ) -> Result<Tensor> {
        let mut shape = like.shape().to_vec();
        shape[dim] = 1;
        let about = format!("slices {shape:?}");
        shape[dim] = places.iter().map(Range::len).sum();
        self.exchange(&about, part, Arrival { shape: &shape, dtype: like.dtype(), dim, places })
    }
}
