//! The inverse trigonometric functions, and the hypotenuse.

use std::f64::consts::FRAC_PI_2;

use super::{
    Value,
    bits::{copysign, signbit},
    value::power_of_two,
};

/// `count · π/2 + angle`, for a count of up to 2. What rounding takes from π/2 is added back.
fn plus_right_angles<'a>(angle: Value<'a>, count: Value<'a>) -> Value<'a> {
    let lost = angle.by_width(FRAC_PI_2 - f64::from(FRAC_PI_2 as f32), 6.123_233_995_736_766e-17);
    count * FRAC_PI_2 + (angle + count * lost)
}

/// Whether `|x|` is near 1, and an angle: `acos |x|` if so, and otherwise `asin |x|`.
fn inverse_sine(x: Value<'_>) -> (Value<'_>, Value<'_>) {
    let is_near_one = x.abs().gt(0.6);
    let square = is_near_one.select((x.like(1) - x.abs()) * 0.5, x * x);
    let angle = is_near_one.select(square.sqrt(), x.abs()).odd_series(square, x.tables().asin);
    (is_near_one, is_near_one.select(angle * 2, angle))
}

pub(super) fn asin(x: Value<'_>) -> Value<'_> {
    let (is_near_one, angle) = inverse_sine(x);
    copysign(is_near_one.select(plus_right_angles(-angle, x.like(1)), angle), x)
}

pub(super) fn acos(x: Value<'_>) -> Value<'_> {
    let (is_near_one, angle) = inverse_sine(x);
    let (signed, count) = (copysign(angle, x), is_near_one.select(x.lt(0).select(2, x.like(0)), x.like(1)));
    plus_right_angles(is_near_one.select(signed, -signed), count)
}

pub(super) fn atan(x: Value<'_>) -> Value<'_> {
    atan2(x, x.like(1))
}

pub(super) fn atan2<'a>(y: Value<'a>, x: Value<'a>) -> Value<'a> {
    let (lesser, greater) = (y.abs().min(x.abs()), y.abs().max(x.abs()));
    let ratio = lesser.eq(greater).select(greater.ne(0).to(x.dtype()), lesser / greater);
    let (angle, is_steep, is_left) =
        (ratio.odd_series(ratio * ratio, x.tables().atan), y.abs().gt(x.abs()), signbit(x));
    let count = is_steep.select(1, is_left.select(2, x.like(0)));
    copysign(plus_right_angles((is_steep ^ is_left).select(-angle, angle), count), y)
}

/// Both sides are scaled by a power of two where their squares could overflow or underflow.
pub(super) fn hypot<'a>(x: Value<'a>, y: Value<'a>) -> Value<'a> {
    let (greater, (bound, shift)) = (x.abs().max(y.abs()), x.by_width((40, 90), (400, 700)));
    let scale = |shift: i64| {
        let if_tiny = greater.lt(power_of_two(-bound)).select(power_of_two(shift), x.like(1));
        greater.gt(power_of_two(bound)).select(power_of_two(-shift), if_tiny)
    };
    let (a, b) = (x * scale(shift), y * scale(shift));
    (x.abs().eq(f64::INFINITY) | y.abs().eq(f64::INFINITY))
        .select(f64::INFINITY, (a * a + b * b).sqrt() * scale(-shift))
}
