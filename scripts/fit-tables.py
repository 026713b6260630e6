#!/usr/bin/env python3
"""Derive the constants of the maths functions. Needs mpmath.

    scripts/fit-tables.py > src/ir/maths/tables.rs

Any change to its output changes the bits of results.
"""

import struct
import sys
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mpmath as mp

Real = Any
Curve = Callable[[Real], Real]

HEADER = """\
//! Written by `scripts/fit-tables.py`. Polynomials have their constant coefficient first.

// They are a fit's results, which may land near a well-known number.
#![allow(clippy::approx_constant)]

pub(in crate::ir) struct Tables {
    /// A head whose product with any exponent is exact, and the rest.
    pub ln_2: [f64; 2],
    /// The bits of `ln(1 + i / 16)`, split at the same place.
    pub ln_heads: [u64; 16],
    pub ln_tails: [u64; 16],
    /// π/2 as a head with half the digits, and the rest.
    pub right_angle: [f64; 2],
    /// The digits of 2/π in words, after three more zeros than a float has bits of fraction.
    pub turns: &'static [u64],
    /// `e^r = 1 + r + r² · P(r)`
    pub exp: &'static [f64],
    /// `2 atanh(s / 2) = s + s³ · P(s²)`
    pub atanh: &'static [f64],
    /// `sin r = r + r³ · P(r²)`
    pub sin: &'static [f64],
    /// `cos r = 1 + r² · P(r²)`
    pub cos: &'static [f64],
    /// `tanh x = x + x³ · P(x²)`, up to 0.625.
    pub tanh: &'static [f64],
    /// `erf x = x + x · P(x²)`, up to 1.
    pub erf_near: &'static [f64],
    /// `erf x = 1 - e^P(x - 1)`, from there to where it rounds to 1.
    pub erf_far: &'static [f64],
    pub erf_end: f64,
    /// `e^x - 1 = x + x² · P(x)`, up to ±0.7.
    pub expm1: &'static [f64],
    /// `sinh x = x + x³ · P(x²)`, up to 1.2.
    pub sinh: &'static [f64],
    /// `atan x = x + x³ · P(x²)`, up to 1.
    pub atan: &'static [f64],
    /// `asin x = x + x³ · P(x²)`, up to 0.6.
    pub asin: &'static [f64],
    /// `Φ(-x) = 2^P(x)`, from 0 to where it is taken to be 0.
    pub phi: &'static [f64],
    pub phi_end: f64,
    /// `2^r = P(r)`, up to ±0.5.
    pub exp2: &'static [f64],
}"""


@dataclass
class Format:
    name: str
    width: int
    digits: int
    bias: int
    erf_end: int
    phi_end: int

    def rounded(self, value: Real) -> Real:
        with mp.workprec(self.digits):
            return +value

    def bits(self, value: Real) -> int:
        return int.from_bytes(struct.pack("<f" if self.width == 32 else "<d", float(value)), "little")

    def split(self, value: Real, places: int) -> list[Real]:
        """A head with so many binary places, and the rest."""
        head = mp.nint(value * 2**places) / 2**places
        return [head, self.rounded(value - head)]


def least_squares(points: list[Real], targets: list[Real], weights: list[Real], powers: range) -> list[Real]:
    moments = [mp.fsum(w * x**power for x, w in zip(points, weights)) for power in range(2 * powers.stop - 1)]
    matrix = mp.matrix([[moments[i + j] for j in powers] for i in powers])
    right = [mp.fsum(w * t * x**power for x, t, w in zip(points, targets, weights)) for power in powers]
    return list(mp.lu_solve(matrix, right))


def fit(form: Format, curve: Curve, weight: Curve, start: Real, end: Real, spare_bits: float) -> list[Real]:
    """The shortest polynomial whose weighted error is `spare_bits` below the format's last digit."""
    points = [start + (end - start) * (1 - mp.cospi(mp.mpf(2 * at + 1) / 320)) / 2 for at in range(160)]
    targets, scales = [curve(x) for x in points], [weight(x) for x in points]

    def errors(coefficients: list[Real]) -> list[Real]:
        return [abs(s * (mp.polyval(coefficients[::-1], x) - t)) for x, t, s in zip(points, targets, scales)]

    tolerance = mp.mpf(2) ** -(form.digits + spare_bits)
    for terms in range(1, 40):
        weights = [scale**2 for scale in scales]
        if max(errors(least_squares(points, targets, weights, range(terms)))) > 4 * tolerance:
            continue
        # Lawson's iteration moves weight to the worst points, and so tends to the least greatest error.
        for _ in range(12):
            weights = [w * e for w, e in zip(weights, errors(least_squares(points, targets, weights, range(terms))))]
            weights = [w / max(weights) for w in weights]
        # Each coefficient is rounded in turn, and the later ones make up for that.
        coefficients, rest = [], targets
        for power in range(terms):
            coefficients.append(form.rounded(least_squares(points, rest, weights, range(power, terms))[0]))
            rest = [t - coefficients[-1] * x**power for x, t in zip(points, rest)]
        if max(errors(coefficients)) <= tolerance:
            print(form.name, terms, "terms:", mp.nstr(max(errors(coefficients)) * 2**form.digits, 2), file=sys.stderr)
            return coefficients
    raise SystemExit("no polynomial fits")


def odd(form: Format, function: Curve, end: Real, spare_bits: float) -> list[Real]:
    """For `function(x) = x + x³ · P(x²)`, by its relative error."""

    def curve(z: Real) -> Real:
        return (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z

    return fit(form, curve, lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)), 0, end**2, spare_bits)


def tables(form: Format) -> dict[str, str]:
    def floats(values: list[Real]) -> str:
        return ", ".join(repr(float(value)) for value in values)

    def words(values: list[int]) -> str:
        return ", ".join(f"{value:#0{2 + form.width // 4}x}" for value in values)

    # An exponent, even a subnormal's, has one more bit than the bias.
    places = form.digits - form.bias.bit_length() - 1
    logs = [form.split(mp.log(1 + mp.mpf(at) / 16), places) for at in range(16)]
    count = (form.bias + 1) // form.width + 4
    with mp.workprec(2 * count * form.width):
        turns = int(mp.floor(mp.ldexp(2 / mp.pi, count * form.width - form.digits - 2)))
    half_step, eighth_turn, near = mp.mpf("0.347"), mp.mpf("0.786"), mp.mpf("0.7")

    def erf_ratio(z: Real) -> Real:
        return mp.erf(mp.sqrt(z)) / mp.sqrt(z)

    def complement(t: Real) -> Real:
        return max(mp.erfc(1 + t), mp.mpf(2) ** (2 - form.digits))

    def tail(x: Real) -> Real:
        return max(mp.ncdf(-x), mp.mpf(2) ** (4 - form.digits)) * max(x, 1)

    polynomials = {
        "exp": fit(form, lambda r: (mp.expm1(r) - r) / r**2, lambda r: r**2 / mp.exp(r), -half_step, half_step, 3.5),
        "atanh": odd(form, lambda s: 2 * mp.atanh(s / 2), mp.mpf(1) / 32, 12),
        "sin": odd(form, mp.sin, eighth_turn, 3),
        "cos": fit(form, lambda z: (mp.cos(mp.sqrt(z)) - 1) / z, lambda z: z, 0, eighth_turn**2, 3),
        "tanh": odd(form, mp.tanh, mp.mpf("0.625"), 2),
        "erf_near": fit(form, lambda z: erf_ratio(z) - 1, lambda z: 1 / erf_ratio(z), 0, 1, 2),
        "erf_far": fit(form, lambda t: mp.log(mp.erfc(1 + t)), complement, 0, form.erf_end - 1, 2),
        "expm1": fit(form, lambda x: (mp.expm1(x) - x) / x**2, lambda x: abs(x**2 / mp.expm1(x)), -near, near, 2),
        "sinh": odd(form, mp.sinh, mp.mpf("1.2"), 2),
        "atan": odd(form, mp.atan, mp.mpf(1), 2),
        "asin": odd(form, mp.asin, mp.mpf("0.6"), 2),
        "phi": fit(form, lambda x: mp.log(mp.ncdf(-x), 2), tail, 0, form.phi_end, -0.5),
        "exp2": fit(form, lambda r: 2**r, lambda r: 2**-r, -0.5, mp.mpf("0.5"), -1.5),
    }
    return {
        "ln_2": f"[{floats(form.split(mp.log(2), places))}]",
        "ln_heads": f"[{words([form.bits(head) for head, _ in logs])}]",
        "ln_tails": f"[{words([form.bits(tail) for _, tail in logs])}]",
        "right_angle": f"[{floats(form.split(mp.pi / 2, form.digits // 2 - 1))}]",
        "turns": f"&[{words([turns >> (form.width * at) & (2**form.width - 1) for at in reversed(range(count))])}]",
        **{name: f"&[{floats(coefficients)}]" for name, coefficients in polynomials.items()},
        "erf_end": repr(float(form.erf_end)),
        "phi_end": repr(float(form.phi_end)),
    }


def main() -> None:
    mp.mp.prec = 400
    print(HEADER)
    for form in [Format("F32", 32, 24, 127, 4, 6), Format("F64", 64, 53, 1023, 6, 9)]:
        print(f"\npub(in crate::ir) const {form.name}: Tables = Tables {{")
        for name, value in tables(form).items():
            wrap = textwrap.TextWrapper(120, " " * 4, " " * 8, break_on_hyphens=False)
            print(wrap.fill(f"{name}: {value},"))
        print("};")


if __name__ == "__main__":
    main()
