//! Tensors that are split among several processes or devices, with the bits of one device.
//!
//! Every member of a [`Group`] runs the same program. A [`Sharded`] tensor or a [`ShardedSparse`] one has a part in each member,
//! and a plain tensor stands for a value that all of them hold whole. Sums follow their written order across the cuts, so the number
//! of members and their backends change no bit of a result or of a gradient.
//!
//! ```
//! use lockstride::distributed::{Group, Sharded};
//! use lockstride::{DType, Device, Generator, Tensor};
//!
//! let device = Device::best()?;
//! let whole = Tensor::randn([5000, 3], DType::F32, &mut Generator::new(1), &device)?;
//!
//! // Three threads. Under `mpiexec`, `Group::mpi` takes their place.
//! let digests = Group::threads(&[device.clone(), device.clone(), device], |group| {
//!     let x = Sharded::randn([5000, 3], 0, DType::F32, &mut Generator::new(1), group)?;
//!     x.t()?.matmul_across(&x)?.digest()
//! })?;
//! assert_eq!(digests, [whole.t()?.matmul(&whole)?.digest()?; 3]);
//! # Ok::<(), lockstride::Error>(())
//! ```
//!
//! `docs/distributed.md` has the guide, and a model of the traffic.

mod exchange;
mod files;
mod group;
mod link;
#[cfg(feature = "mpi")]
mod mpi;
mod products;
mod random;
mod reductions;
mod route;
mod sharded;
mod sparse;
mod split;
mod sums;
mod threads;

pub use self::{
    group::Group,
    link::Transport,
    sharded::{Operand, Sharded},
    sparse::ShardedSparse,
};
