//! Elements to and from JSON, without loss.

use lockstride::{DType, Device, Element, ErrorKind, Tensor};
use serde_json::Value;

use crate::case::Failure;

trait JsonElement: Element {
    fn read(value: &Value) -> Option<Self>;
    fn print(self) -> Value;
}

impl JsonElement for f64 {
    fn read(value: &Value) -> Option<Self> {
        match value.as_str() {
            Some("nan") => Some(Self::NAN),
            Some("inf") => Some(Self::INFINITY),
            Some("-inf") => Some(Self::NEG_INFINITY),
            _ => value.as_f64().or(value.as_bool().map(Self::from)),
        }
    }

    fn print(self) -> Value {
        if self.is_finite() { self.into() } else { self.to_string().to_lowercase().into() }
    }
}

impl JsonElement for f32 {
    fn read(value: &Value) -> Option<Self> {
        f64::read(value).map(|value| value as Self)
    }

    /// The shortest digits, unless reading them as f64 first would round to a neighbour.
    fn print(self) -> Value {
        let short = self.to_string().parse::<f64>().ok().filter(|&short| short as Self == self);
        short.unwrap_or(self.into()).print()
    }
}

impl JsonElement for i64 {
    fn read(value: &Value) -> Option<Self> {
        // A larger float may already have been rounded by the parser.
        let whole = |float: &f64| float.fract() == 0.0 && float.abs() < (1u64 << 53) as f64;
        value.as_i64().or(f64::read(value).filter(whole).map(|float| float as Self))
    }

    fn print(self) -> Value {
        self.into()
    }
}

impl JsonElement for i32 {
    fn read(value: &Value) -> Option<Self> {
        i64::read(value)?.try_into().ok()
    }

    fn print(self) -> Value {
        self.into()
    }
}

/// Evaluates `$body` with `$T` naming the Rust type of `$dtype`.
macro_rules! with_dtype {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_dtype!(@arms $dtype, $T, $body, I32 i32, I64 i64, F32 f32, F64 f64)
    };
    (@arms $dtype:expr, $T:ident, $body:expr, $($variant:ident $type:ty),+) => {
        match $dtype {
            $(DType::$variant => {
                type $T = $type;
                $body
            })+
            other => Err(Failure::case(format!("cases cannot hold {other}"))),
        }
    };
}

fn element<T: JsonElement>(value: &Value) -> Result<T, Failure> {
    T::read(value).ok_or_else(|| Failure {
        kind: ErrorKind::DType.to_string(),
        message: format!("{} cannot hold {value}", T::DTYPE),
    })
}

pub fn tensor(data: &[Value], shape: &[i64], dtype: DType, device: &Device) -> Result<Tensor, Failure> {
    with_dtype!(dtype, T => {
        let data: Vec<T> = data.iter().map(element).collect::<Result<_, _>>()?;
        Ok(Tensor::from_slice(&data, shape, device)?)
    })
}

pub fn full(value: &Value, shape: &[i64], dtype: DType, device: &Device) -> Result<Tensor, Failure> {
    with_dtype!(dtype, T => Ok(Tensor::full(shape, element::<T>(value)?, device)?))
}

/// The elements in row-major order.
pub fn data(tensor: &Tensor) -> Result<Value, Failure> {
    with_dtype!(tensor.dtype(), T => Ok(tensor.to_vec::<T>()?.into_iter().map(T::print).collect()))
}
