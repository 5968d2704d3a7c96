"""exp, log and related functions as plain arithmetic, most to within five units in the last place.

LLVM would call the C library once per element, which undoes the vectorisation of the whole loop.
Each function shrinks its argument to a short interval and evaluates a polynomial there.
"""

import math
from collections.abc import Callable, Sequence
from math import factorial, inf, nan

import numpy as np
import torch

from torchsan.ops.fused.expression import Expr, Value, apply, known, lift, where

_LN2_HIGH = 355 / 512  # few bits, so that its product with an exponent is exact
_LN2_LOW = -2.1219444005469057e-4  # log(2) - 355/512


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    total = lift(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = apply("fmuladd", total, x, coefficient)
    return total


def _fitted(function: Callable[[float], float], low: float, high: float, degree: int, x: Expr) -> Expr:
    """The Chebyshev interpolant of `function` on [low, high], at x."""
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, domain=[low, high])
    centred = apply("fmuladd", x, 2 / (high - low), (low + high) / (low - high))
    return _polynomial(centred, np.polynomial.chebyshev.cheb2poly(series.coef).tolist())


def _economized(series: Sequence[float], reach: float, degree: int) -> list[float]:
    """Nearly the best polynomial of this degree for a power series on [-reach, reach], by way of Chebyshev's."""
    chebyshev = np.polynomial.chebyshev.poly2cheb([each * reach**k for k, each in enumerate(series)])
    return [float(each) / reach**k for k, each in enumerate(np.polynomial.chebyshev.cheb2poly(chebyshev[: degree + 1]))]


def _clip(x: Expr, low: float, high: float) -> Expr:
    x = where(x < low, low, x)
    return where(x > high, high, x)


def _is_odd(whole: Expr) -> Expr:
    return apply("floor", whole * 0.5).ne(whole * 0.5)


class Functions:
    """The functions, with as many terms as `dtype` needs."""

    def __init__(self, dtype: torch.dtype) -> None:
        self._double = dtype == torch.float64
        self._info = torch.finfo(dtype)
        self._overflow = math.ceil(math.log(self._info.max))
        self._carrier = 1.5 / self._info.eps - math.log2(self._info.tiny)
        series = [2 / factorial(k) for k in range(2, 20)]
        self._exp_coefficients = [2, *_economized(series, math.log(2) / 2, 9 if self._double else 4)]

    def _split_exp(self, x: Expr) -> tuple[Expr, Expr, Expr]:
        """scale, r and q with exp(x) = scale * (2 + r * q). The 2 lets the result overflow though `scale` cannot."""
        # A sum this large has no bits left for a fraction. So it rounds n, and its low bits are the exponent of scale.
        carried = apply("fmuladd", x, math.log2(math.e), self._carrier)
        n = carried - self._carrier
        r = apply("fmuladd", n, -_LN2_LOW, apply("fmuladd", n, -_LN2_HIGH, x))
        return apply("low_bits_as_exponent", carried), r, _polynomial(r, self._exp_coefficients)

    def exp(self, x: Expr) -> Expr:
        """Results about as small as the smallest normal number become zero."""
        scale, r, q = self._split_exp(_clip(x, math.log(self._info.tiny), self._overflow))
        return scale * apply("fmuladd", r, q, 2)

    def expm1(self, x: Expr) -> Expr:
        scale, r, q = self._split_exp(_clip(x, -40, self._overflow))
        return 2 * apply("fmuladd", scale * 0.5, r * q, scale - 0.5)

    def log(self, x: Expr) -> Expr:
        subnormal = x < self._info.tiny
        normal = where(subnormal, x * 2.0**54, x)
        m = apply("mantissa", normal)
        high = m > math.sqrt(2)
        m = where(high, m * 0.5, m)
        exponent = apply("exponent", normal) + high - where(subnormal, 54, 0)
        s = (m - 1) / (m + 1)
        series = s * _polynomial(s * s, [2 / (2 * k + 1) for k in range(11 if self._double else 5)])
        result = apply("fmuladd", exponent, math.log(2), series)
        return where(x <= 0, where(x.eq(0), -inf, nan), where(x < inf, result, x))

    def log1p(self, x: Expr) -> Expr:
        u = 1 + x  # the quotient below undoes the rounding of this sum
        return where(u.eq(1) | u.eq(inf), x, self.log(u) * (x / (u - 1)))

    def sigmoid(self, x: Expr) -> Expr:
        return 1 / (1 + self.exp(-x))

    def tanh(self, x: Expr) -> Expr:
        e = self.expm1(-2 * abs(x))
        return apply("copysign", e / (e + 2), x)

    def sinh(self, x: Expr) -> Expr:
        e = self.expm1(abs(x) * 0.5)  # halved, so that nothing overflows before the result does
        return apply("copysign", where(e.eq(inf), e, e * (0.5 + 0.5 / (e + 1)) * (e + 1 + 1 / (e + 1))), x)

    def cosh(self, x: Expr) -> Expr:
        e = self.exp(abs(x) * 0.5)
        return e * 0.5 * e + 0.5 / (e * e)

    def _sin_after(self, x: Expr, turns: Expr) -> Expr:
        """sin(x - turns * pi), for a difference within pi/2."""
        r, rest = x, [math.pi, math.sin(math.pi)]  # the sine is what the double lacks of pi
        for _ in range(2 if self._double else 3):
            part = math.fsum(rest) if self._double else float(np.float32(math.fsum(rest)))
            rest.append(-part)
            r = apply("fma", turns, -part, r)
        terms = [(-1) ** k / factorial(2 * k + 1) for k in range(1, 11 if self._double else 7)]
        return apply("fmuladd", r * (r * r), _polynomial(r * r, terms), r)

    def sin(self, x: Expr) -> Expr:
        turns = apply("rint", x * (1 / math.pi))
        near = self._sin_after(x, turns)
        return apply("sin_where", abs(x) > 1e5, x, where(_is_odd(turns), -near, near))

    def cos(self, x: Expr) -> Expr:
        turns = apply("floor", x * (1 / math.pi))
        near = self._sin_after(x, turns + 0.5)
        return apply("cos_where", abs(x) > 1e5, x, where(_is_odd(turns), near, -near))

    def atan(self, x: Expr) -> Expr:
        steep = abs(x) > 1
        z = where(steep, 1 / abs(x), abs(x))
        angle = z * _fitted(lambda u: math.atan(u**0.5) / u**0.5, 0, 1, 20 if self._double else 9, z * z)
        return apply("copysign", where(steep, math.pi / 2 - angle, angle), x)

    def atan2(self, y: Expr, x: Expr) -> Expr:
        angle = self.atan(where(abs(y).eq(abs(x)), y.ne(0), abs(y / x)))  # also for two zeros or two infinities
        return apply("copysign", where(apply("copysign", 1, x) < 0, math.pi - angle, angle), y)

    def asinh(self, x: Expr) -> Expr:
        a = abs(x)
        huge = a > 1e9  # its square may overflow, and the 1 no longer counts
        size = self.log1p(where(huge, a, a + a * a / (1 + apply("sqrt", 1 + a * a))))
        return apply("copysign", size + where(huge, math.log(2) - 1 / a, 0), x)

    def erf(self, x: Expr) -> Expr:
        count = 19 if self._double else 11
        terms = [2 / math.sqrt(math.pi) * (-1) ** k / (factorial(k) * (2 * k + 1)) for k in range(count)]
        far = _clip(abs(x), 1, 6)
        scaled = _fitted(lambda t: math.erfc(1 / t) * math.exp(t**-2), 1 / 6, 1, 24 if self._double else 9, 1 / far)
        tail = apply("copysign", 1 - scaled * self.exp(-far * far), x)
        return where(abs(x) < 1, x * _polynomial(x * x, terms), tail)

    def pow(self, base: Expr, exponent: Value) -> Expr:
        fixed = known(exponent)
        if fixed is not None and fixed.is_integer():
            return _whole_power(base, int(fixed))
        if fixed in (0.5, -0.5):
            return apply("sqrt", base) if fixed > 0 else 1 / apply("sqrt", base)
        power = lift(exponent)
        size = where(power.eq(0) | abs(base).eq(1), 1, self.exp(power * self.log(abs(base))))
        whole = apply("floor", power).eq(power)
        signed = where(whole & _is_odd(power), apply("copysign", size, base), size)
        return where((base < 0) & (base > -inf) & whole.eq(0), nan, signed)


def _whole_power(base: Expr, exponent: int) -> Expr:
    if exponent < 0:
        return 1 / _whole_power(base, -exponent)
    if exponent < 2:
        return base if exponent else lift(1)
    half = _whole_power(base, exponent // 2)
    return half * half * base if exponent % 2 else half * half
