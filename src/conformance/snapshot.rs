//! Snapshots of a tensor on the host, with all of its storage, and descriptions of how two of them differ.

use std::sync::Arc;

use crate::{
    base::{
        dtype::{DType, Element, with_dtype},
        error::Result,
        host,
        layout::Layout,
        literal::{self, Literal},
    },
    observe::copies,
    tensor::Tensor,
};

#[derive(Clone)]
pub(super) struct Snapshot {
    pub dtype: DType,
    pub layout: Layout,
    pub storage: Arc<Vec<u8>>,
}

impl Snapshot {
    /// Reads the raw storage. It runs no kernel, so a faulty kernel cannot affect the snapshot.
    pub(super) fn of(tensor: &Tensor) -> Result<Self> {
        let buffer = tensor.operand().buffer();
        let mut storage = host::zeroed(buffer.bytes())?;
        tensor.device().read(buffer, 0, &mut storage)?;
        Ok(Self { dtype: tensor.dtype(), layout: tensor.layout().clone(), storage: Arc::new(storage) })
    }

    /// The elements as `to_vec` gives them.
    pub(super) fn as_read(tensor: &Tensor) -> Result<Self> {
        fn bytes<T: Element>(tensor: &Tensor) -> Result<Vec<u8>> {
            host::collect(T::bytes(&copies::ignore(|| tensor.to_vec::<T>())?).iter().copied())
        }
        let storage = Arc::new(with_dtype!(tensor.dtype(), T => bytes::<T>(tensor))?);
        Ok(Self { dtype: tensor.dtype(), layout: tensor.layout().to_row_major(), storage })
    }

    pub(super) fn at(&self, position: usize) -> u64 {
        literal::bits_of(&self.storage[position * self.dtype.size()..][..self.dtype.size()])
    }

    /// The elements' bits, row-major.
    pub(super) fn elements(&self) -> impl Iterator<Item = u64> {
        self.layout.positions().map(|position| self.at(position))
    }

    /// This snapshot with its own elements taken from `later`. The rest of the storage is unchanged.
    pub(super) fn with_elements_of(mut self, later: &Self) -> Self {
        let (storage, size) = (Arc::make_mut(&mut self.storage), self.dtype.size());
        for at in self.layout.unexpanded().positions() {
            storage[at * size..][..size].copy_from_slice(&later.storage[at * size..][..size]);
        }
        self
    }

    /// How the dtype, the shape or the elements differ from those wanted, whatever the layouts.
    pub(super) fn differs_in_value(&self, want: &Self) -> Option<String> {
        let shape = self.layout.shape();
        if (self.dtype, shape) != (want.dtype, want.layout.shape()) {
            return Some(format!("it is {} {shape:?}, not {} {:?}", self.dtype, want.dtype, want.layout.shape()));
        }
        if self.layout == want.layout && self.storage == want.storage {
            return None;
        }
        let mut wrong = self.elements().zip(want.elements()).enumerate().filter(|(_, (got, want))| got != want);
        let (number, (got, want)) = wrong.next()?;
        let all = format!("{} of {} elements differ", 1 + wrong.count(), self.layout.numel());
        Some(format!("{} ({all})", self.wrong_element(number, got, want)))
    }

    pub(super) fn wrong_element(&self, number: usize, got: u64, want: u64) -> String {
        let shape = self.layout.shape();
        let index: Vec<_> =
            (0..shape.len()).map(|dim| number / shape[dim + 1..].iter().product::<usize>() % shape[dim]).collect();
        format!("element {index:?} {}", mismatch(self.dtype, got, want))
    }

    /// The first position of the storage whose bits are not those wanted.
    pub(super) fn differs_in_storage(&self, want: &Self) -> Option<String> {
        if self.storage.len() != want.storage.len() {
            return Some(format!("its storage has {} bytes, not {}", self.storage.len(), want.storage.len()));
        }
        let at = self.storage.iter().zip(want.storage.iter()).position(|(got, want)| got != want)? / self.dtype.size();
        Some(format!("position {at} of its storage {}", mismatch(self.dtype, self.at(at), want.at(at))))
    }
}

/// Both values, in hex and in decimal, and how far apart they are.
fn mismatch(dtype: DType, got: u64, want: u64) -> String {
    let show = |bits| {
        let decimal = match Literal::from_bits(bits, dtype) {
            Literal::Float(value) if dtype != DType::F64 => format!("{:?}", value as f32),
            value => value.to_string(),
        };
        format!("{bits:#0width$x} ({decimal})", width = 2 + 2 * dtype.size())
    };
    let sign = 1 << (8 * dtype.size() - 1);
    // Floats are in the order of their bits, on each side of zero.
    let rank = |bits: u64| if bits & sign == 0 { i128::from(bits) } else { -i128::from(bits ^ sign) };
    let distance = match [got, want].map(|bits| Literal::from_bits(bits, dtype)) {
        [Literal::Integer(got), Literal::Integer(want)] => format!("{} apart", got.abs_diff(want)),
        values if values.iter().any(|value| value.to_f64().is_nan()) => "with a NaN, so no distance in ulp".into(),
        _ => format!("{} ulp apart", rank(got).abs_diff(rank(want))),
    };
    format!("is {}, not {}: {distance}", show(got), show(want))
}
