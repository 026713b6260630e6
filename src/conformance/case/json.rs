//! Converts elements to and from the JSON of case files, without loss.

use serde::{Serialize, Serializer};
use serde_json::Value;

use super::Failure;
use crate::{
    DType, Element, ErrorKind, Tensor,
    base::{
        dtype::with_dtype,
        literal::{self, Literal},
    },
};

/// The number that a JSON value stands for, where it meets `dtype`. A string such as `"0x7fc00001"` gives the bits of an
/// element.
pub(crate) fn number(value: &Value, dtype: DType) -> Result<Literal, Failure> {
    let number = match value {
        Value::Bool(truth) => Some(Literal::Integer((*truth).into())),
        Value::Number(number) => match (number.as_i128(), number.as_f64()) {
            (Some(whole), _) if !dtype.is_float() => Some(Literal::Integer(whole)),
            // A larger float may already have been rounded by the parser.
            (_, float) => {
                float.filter(|float| dtype.is_float() || float.abs() < (1u64 << 53) as f64).map(Literal::Float)
            }
        },
        Value::String(word) if matches!(&word[..], "nan" | "inf" | "-inf") => word.parse().ok().map(Literal::Float),
        _ => hex(value, dtype).map(|bits| Literal::from_bits(bits, dtype)),
    };
    number.ok_or_else(|| cannot_hold(value, dtype))
}

/// The element that a JSON value stands for.
pub(crate) fn bits(value: &Value, dtype: DType) -> Result<u64, Failure> {
    hex(value, dtype).map_or_else(|| number(value, dtype)?.to_bits(dtype).map_err(|_| cannot_hold(value, dtype)), Ok)
}

fn hex(value: &Value, dtype: DType) -> Option<u64> {
    u64::from_str_radix(value.as_str()?.strip_prefix("0x")?, 16)
        .ok()
        .filter(|bits| bits >> 1 >> (dtype.bits() - 1) == 0)
}

fn cannot_hold(value: &Value, dtype: DType) -> Failure {
    Failure { kind: ErrorKind::DType.to_string(), ..Failure::case(format_args!("{dtype} cannot hold {value}")) }
}

/// An element as JSON that reads back as the same value. All NaNs print alike.
fn printed(bits: u64, dtype: DType) -> Value {
    match Literal::from_bits(bits, dtype) {
        Literal::Integer(value) if dtype == DType::Bool => (value != 0).into(),
        Literal::Integer(value) if dtype == DType::U64 => (value as u64).into(),
        Literal::Integer(value) => (value as i64).into(),
        Literal::Float(value) if !value.is_finite() => value.to_string().to_lowercase().into(),
        Literal::Float(value) if dtype == DType::F64 => value.into(),
        // The shortest digits of an f32, unless reading them as f64 first would round to a neighbour.
        Literal::Float(value) => {
            let short = (value as f32).to_string().parse::<f64>().ok().filter(|&short| short as f32 == value as f32);
            short.unwrap_or(value).into()
        }
    }
}

/// An element as JSON that reads back as the same bits, in hex if need be.
pub(crate) fn exactly(element: u64, dtype: DType) -> Value {
    let value = printed(element, dtype);
    if bits(&value, dtype).is_ok_and(|read| read == element) { value } else { format!("{element:#x}").into() }
}

/// Converts bit patterns of `T`'s dtype to Rust values.
pub(super) fn elements<T: Element>(bits: &[u64]) -> crate::Result<Vec<T>> {
    let mut elements = T::zeroed(bits.len())?;
    T::fill(&mut elements, |bytes| {
        for (element, bits) in bytes.chunks_mut(size_of::<T>()).zip(bits) {
            element.copy_from_slice(&bits.to_le_bytes()[..size_of::<T>()]);
        }
        Ok(())
    })?;
    Ok(elements)
}

/// A tensor's elements in row-major order. They become text one at a time, as they are written.
pub struct Data {
    len: usize,
    element: Box<dyn Fn(usize) -> Value>,
}

impl Data {
    pub fn of(tensor: &Tensor) -> Result<Self, Failure> {
        fn read<T: Element>(tensor: &Tensor) -> Result<Data, Failure> {
            let elements = tensor.to_vec::<T>()?;
            let len = elements.len();
            Ok(Data {
                len,
                element: Box::new(move |at| printed(literal::bits_of(T::bytes(&elements[at..=at])), T::DTYPE)),
            })
        }
        with_dtype!(tensor.dtype(), T => read::<T>(tensor))
    }
}

impl Serialize for Data {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq((0..self.len).map(&self.element))
    }
}
