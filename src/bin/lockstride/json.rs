//! Elements to and from JSON, without loss.

use lockstride::{DType, Device, Element, ErrorKind, Expr, Tensor, bf16, f16};
use serde::{Serialize, Serializer};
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

macro_rules! through {
    ($($type:ty: |$wide:ident: $via:ty| $narrow:expr, |$this:ident| $print:expr;)+) => {$(
        impl JsonElement for $type {
            fn read(value: &Value) -> Option<Self> {
                <$via>::read(value).and_then(|$wide| $narrow)
            }

            fn print(self) -> Value {
                let $this = self;
                $print
            }
        }
    )+};
}
through! {
    bool: |wide: i64| matches!(wide, 0 | 1).then_some(wide == 1), |this| this.into();
    u8: |wide: i64| wide.try_into().ok(), |this| this.into();
    i32: |wide: i64| wide.try_into().ok(), |this| this.into();
    f16: |wide: f32| Some(f16::from_f32(wide)), |this| this.to_f32().print();
    bf16: |wide: f32| Some(bf16::from_f32(wide)), |this| this.to_f32().print();
}

/// Evaluates `$body` with `$T` naming the Rust type of `$dtype`.
macro_rules! with_dtype {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_dtype!(@arms $dtype, $T, $body, Bool bool, U8 u8, I32 i32, I64 i64, F16 f16, BF16 bf16, F32 f32, F64 f64)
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

pub fn tensor(data: &Value, shape: &[i64], dtype: DType, device: &Device) -> Result<Tensor, Failure> {
    let data = data.as_array().ok_or_else(|| Failure::case("the field `data` must be a list"))?;
    with_dtype!(dtype, T => {
        let data: Vec<T> = data.iter().map(element).collect::<Result<_, _>>()?;
        Ok(Tensor::from_slice(&data, shape, device)?)
    })
}

pub fn full(value: &Value, shape: &[i64], dtype: DType, device: &Device) -> Result<Tensor, Failure> {
    with_dtype!(dtype, T => Ok(Tensor::full(shape, element::<T>(value)?, device)?))
}

pub fn float(value: &Value) -> Result<f64, Failure> {
    element(value)
}

/// A number that meets a tensor of `dtype`.
pub fn scalar(value: &Value, dtype: DType) -> Result<Expr, Failure> {
    with_dtype!(dtype, T => Ok(element::<T>(value)?.into()))
}

/// A tensor's elements in row-major order. They become text one at a time, as they are written.
pub struct Data {
    len: usize,
    element: Box<dyn Fn(usize) -> Value>,
}

impl Data {
    pub fn of(tensor: &Tensor) -> Result<Self, Failure> {
        with_dtype!(tensor.dtype(), T => {
            let elements = tensor.to_vec::<T>()?;
            Ok(Self { len: elements.len(), element: Box::new(move |at| elements[at].print()) })
        })
    }
}

impl Serialize for Data {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq((0..self.len).map(&self.element))
    }
}
