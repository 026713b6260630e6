//! `Tensor::digest`: a hash of a tensor's values, for comparing results between machines.

use std::{fmt, str::FromStr};

use sha2::{Digest as _, Sha256};

use crate::{
    base::{
        dtype::{DType, Element, with_dtype},
        error::{Error, Result, bail},
        future::complete,
    },
    observe::{call::named, copies},
    tensor::Tensor,
};

/// The most elements that are read at once.
const PIECE: usize = 1 << 22;

/// The SHA-256 that [`Tensor::digest`] gives. It prints as 64 hex digits, and parses from them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Digest([u8; 32]);

impl Digest {
    /// The digest with these bytes.
    pub fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }

    /// Its 32 bytes.
    pub fn to_bytes(self) -> [u8; 32] {
        self.0
    }
}

impl FromStr for Digest {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        named("Digest::from_str", || match text.chars().map(|c| c.to_digit(16)).collect::<Option<Vec<_>>>() {
            Some(digits) if digits.len() == 64 => {
                Ok(Self(std::array::from_fn(|at| (digits[2 * at] * 16 + digits[2 * at + 1]) as u8)))
            }
            _ => bail!(Argument, "{text:?} is not 64 hex digits"),
        })
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex(&self.0))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Digest({self})")
    }
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Tensor {
    /// A hash of the dtype, the shape and the elements' bits, whatever the layout and the device. Waits for the device.
    ///
    /// It is the SHA-256 of a line such as `f32[2,3]\n`, followed by the elements in row-major order, each
    /// little-endian, and a bool as one byte. That will never change, and other tools can compute it.
    /// So 0 differs from −0, and NaNs differ by their payload. Like printing, it does not count as a [copy](copies).
    ///
    /// ```
    /// # use lockstride::{Backend, DType, Device, Tensor};
    /// # let device = Device::new(Backend::Cpu)?;
    /// let x = Tensor::arange(6, DType::U8, &device)?.view([3, 2])?.transpose(0, 1)?;
    /// assert_eq!(x.digest()?, x.contiguous()?.digest()?);
    /// // printf 'u8[2,3]\n\0\2\4\1\3\5' | sha256sum
    /// assert_eq!(format!("{:.16}", x.digest()?), "f8e98139cd53aa27");
    /// # Ok::<(), lockstride::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the device fails.
    #[track_caller]
    pub fn digest(&self) -> Result<Digest> {
        complete(self.digest_async())
    }

    /// The `async` form of [`digest`](Self::digest).
    #[track_caller]
    pub fn digest_async(&self) -> impl Future<Output = Result<Digest>> {
        self.device().call_async("digest", copies::ignore_async(self.hash()))
    }

    async fn hash(&self) -> Result<Digest> {
        let mut hasher = Hasher::new(self.dtype(), self.shape());
        hasher.add(self).await.map(|()| hasher.finish())
    }
}

/// Computes a digest from consecutive parts of a tensor.
pub(crate) struct Hasher(Sha256);

impl Hasher {
    pub(crate) fn new(dtype: DType, shape: &[usize]) -> Self {
        let shape: Vec<_> = shape.iter().map(usize::to_string).collect();
        Self(Sha256::new_with_prefix(format!("{dtype}[{}]\n", shape.join(","))))
    }

    /// If a part of this shape is too large to read at once, the dimension and the index at which to halve it.
    pub(crate) fn cut(shape: &[usize]) -> Option<(usize, usize)> {
        let is_large = shape.iter().fold(1, |count: usize, &size| count.saturating_mul(size)) > PIECE;
        shape.iter().position(|&size| size > 1).filter(|_| is_large).map(|dim| (dim, shape[dim] / 2))
    }

    /// Reads a part in pieces, so that any size takes little memory.
    pub(crate) async fn add(&mut self, part: &Tensor) -> Result<()> {
        // This is a stack, with the next piece on top.
        let mut pieces = vec![part.alias()];
        while let Some(piece) = pieces.pop() {
            match Self::cut(piece.shape()) {
                Some((dim, half)) => {
                    pieces.extend([piece.slice(dim, half, None, 1)?, piece.slice(dim, None, half, 1)?])
                }
                None => with_dtype!(piece.dtype(), T => self.0.update(bytes_of(&piece.to_vec_async::<T>().await?))),
            }
        }
        Ok(())
    }

    pub(crate) fn finish(self) -> Digest {
        Digest(self.0.finalize().into())
    }
}

fn bytes_of<T: Element>(elements: &[T]) -> &[u8] {
    T::bytes(elements)
}
