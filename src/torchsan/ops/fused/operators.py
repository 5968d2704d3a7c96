"""The elementwise ATen operators, and those that autograd calls for their derivatives, as expressions.

Each entry takes the operator's own arguments. Derivatives are not written here: autograd's are traced, so ties
and kinks get the gradients that PyTorch gives them.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from torchsan.ops.fused.expression import Expr, apply, lift, maximum, minimum, where
from torchsan.ops.fused.functions import Functions
from torchsan.trace.introspection import COPY_OPERATORS

Table = dict[str, Callable[..., Any]]


@functools.cache
def operators(dtype: torch.dtype) -> Table:
    f = Functions(dtype)
    return _ARITHMETIC | _LOGIC | _COPIES | _PIECEWISE | _transcendental(f) | _activations(f) | _finite(dtype)


def _finite(dtype: torch.dtype) -> Table:
    def nan_to_num(a: Expr, nan: Expr | None = None, high: Expr | None = None, low: Expr | None = None) -> Expr:
        largest = torch.finfo(dtype).max
        number = where(a.eq(math.inf), largest if high is None else high, a)
        number = where(a.eq(-math.inf), -largest if low is None else low, number)
        return where(a.ne(a), 0 if nan is None else nan, number)

    return {"nan_to_num": nan_to_num}


def _hardswish_backward(grad: Expr, a: Expr) -> Expr:
    is_flat = a <= -3 if _is_hardswish_flat_at_kink() else a < -3
    return where(is_flat, 0, where(a < 3, grad * (a / 3 + 0.5), grad))


@functools.cache
def _is_hardswish_flat_at_kink() -> bool:
    """Releases differ on which side's derivative holds at -3."""
    one = torch.ones((), dtype=torch.float32, device="cpu")
    return not torch.ops.aten.hardswish_backward(one, -3 * one)


def _sign(a: Expr) -> Expr:
    return where(abs(a) > 0, apply("copysign", 1, a), 0)


def _clamp(a: Expr, min: Expr | float | None = None, max: Expr | float | None = None) -> Expr:
    a = a if min is None else maximum(a, min)
    return a if max is None else minimum(a, max)


def _divide(a: Expr, b: Expr, rounding_mode: str | None = None) -> Expr | None:
    return a / b if rounding_mode is None else apply("trunc", a / b) if rounding_mode == "trunc" else None


def _remainder(a: Expr, b: Expr) -> Expr:
    rest = apply("rem", a, b)
    return where(rest.ne(0) & (rest < 0).ne(b < 0), rest + b, rest)


def _huber(d: Expr, delta: Expr | float) -> Expr:
    return where(abs(d) < delta, 0.5 * d * d, (abs(d) - 0.5 * lift(delta)) * delta)


_ARITHMETIC: Table = {
    "add": lambda a, b, alpha=1: a + b * alpha,
    "sub": lambda a, b, alpha=1: a - b * alpha,
    "rsub": lambda a, b, alpha=1: b - a * alpha,
    "mul": lambda a, b: a * b,
    "div": _divide,
    "fmod": lambda a, b: apply("rem", a, b),
    "remainder": _remainder,
    "neg": lambda a: -a,
    "abs": abs,
    "sign": _sign,
    "sgn": _sign,
    "reciprocal": lambda a: 1 / a,
    "sqrt": lambda a: apply("sqrt", a),
    "rsqrt": lambda a: 1 / apply("sqrt", a),
    "floor": lambda a: apply("floor", a),
    "ceil": lambda a: apply("ceil", a),
    "trunc": lambda a: apply("trunc", a),
    "round": lambda a: apply("rint", a),
    "frac": lambda a: a - apply("trunc", a),
    "copysign": lambda a, b: apply("copysign", a, b),
    "addcmul": lambda a, b, c, value=1: a + b * value * c,
    "addcdiv": lambda a, b, c, value=1: a + b * value / c,
    "lerp": lambda a, b, t: where(abs(t) < 0.5, a + t * (b - a), b - (b - a) * (1 - t)),
}

_LOGIC: Table = {
    "lt": lambda a, b: a < b,
    "le": lambda a, b: a <= b,
    "gt": lambda a, b: a > b,
    "ge": lambda a, b: a >= b,
    "eq": lambda a, b: a.eq(b),
    "ne": lambda a, b: a.ne(b),
    "isnan": lambda a: a.ne(a),
    "isinf": lambda a: abs(a).eq(math.inf),
    "where": where,
    "masked_fill": lambda a, mask, value: where(mask, value, a),
    # Tracing lets the bitwise operators through only on booleans.
    **dict.fromkeys(["logical_and", "bitwise_and"], lambda a, b: a & b),
    **dict.fromkeys(["logical_or", "bitwise_or"], lambda a, b: a | b),
    **dict.fromkeys(["logical_xor", "bitwise_xor"], lambda a, b: a.ne(0).ne(b.ne(0))),
    **dict.fromkeys(["logical_not", "bitwise_not"], lambda a: a.eq(0)),
}

_COPIES: Table = {
    **dict.fromkeys(COPY_OPERATORS, lambda a, **_: a),
    **dict.fromkeys(["zeros_like", "zero", "empty_like"], lambda a, **_: lift(0)),
    "ones_like": lambda a, **_: lift(1),
    **dict.fromkeys(["full_like", "fill", "copy"], lambda a, value, *_, **__: value),
}

_PIECEWISE: Table = {
    "maximum": maximum,
    "minimum": minimum,
    "fmax": lambda a, b: where((a > b) | b.ne(b), a, b),
    "fmin": lambda a, b: where((a < b) | b.ne(b), a, b),
    "clamp": _clamp,
    "clamp_min": maximum,
    "clamp_max": minimum,
    "relu": lambda a: where(a < 0, 0, a),
    "threshold": lambda a, threshold, value: where(a <= threshold, value, a),
    "threshold_backward": lambda g, a, threshold: where(a <= threshold, 0, g),
    "leaky_relu": lambda a, slope=0.01: where(a > 0, a, a * slope),
    "leaky_relu_backward": lambda g, a, slope, _: where(a > 0, g, g * slope),
    "hardtanh": lambda a, low=-1, high=1: _clamp(a, low, high),
    "hardtanh_backward": lambda g, a, low, high: where((a <= low) | (a >= high), 0, g),
    "hardsigmoid": lambda a: _clamp(a + 3, 0, 6) / 6,
    "hardsigmoid_backward": lambda g, a: where(abs(a) < 3, g / 6, 0),
    "hardswish": lambda a: a * _clamp(a + 3, 0, 6) / 6,
    "hardswish_backward": _hardswish_backward,
    "hardshrink": lambda a, size=0.5: where(abs(a) <= size, 0, a),
    "softshrink": lambda a, size=0.5: where(abs(a) <= size, 0, a - apply("copysign", size, a)),
    **dict.fromkeys(["hardshrink_backward", "softshrink_backward"], lambda g, a, size: where(abs(a) <= size, 0, g)),
    # A loss that reduces has another shape, and never gets here.
    "mse_loss": lambda a, b, _: (a - b) * (a - b),
    "mse_loss_backward": lambda g, a, b, _: 2 * (a - b) * g,
    "huber_loss": lambda a, b, _, delta=1: _huber(a - b, delta),
    "huber_loss_backward": lambda g, a, b, _, delta: _clamp(a - b, -delta, delta) * g,
    "smooth_l1_loss": lambda a, b, _, beta=1: where(
        abs(a - b) < beta, 0.5 * (a - b) * (a - b) / beta, abs(a - b) - 0.5 * beta
    ),
    "smooth_l1_loss_backward": lambda g, a, b, _, beta: where(abs(a - b) >= beta, _sign(a - b), (a - b) / beta) * g,
}


def _transcendental(f: Functions) -> Table:
    return {
        "exp": f.exp,
        "exp2": lambda a: f.exp(a * math.log(2)),
        "expm1": f.expm1,
        "log": f.log,
        "log2": lambda a: f.log(a) / math.log(2),
        "log10": lambda a: f.log(a) / math.log(10),
        "log1p": f.log1p,
        "logaddexp": lambda a, b: maximum(a, b) + f.log1p(f.exp(where(a.eq(b), 0, -abs(a - b)))),
        "xlogy": lambda a, b: where(a.eq(0) & b.eq(b), 0, a * f.log(b)),
        "pow": f.pow,
        "hypot": _hypot,
        "sin": f.sin,
        "cos": f.cos,
        "tan": lambda a: f.sin(a) / f.cos(a),
        "asin": lambda a: f.atan(a / apply("sqrt", (1 - a) * (1 + a))),
        "acos": lambda a: 2 * f.atan(apply("sqrt", (1 - a) / (1 + a))),
        "atan": f.atan,
        "atan2": f.atan2,
        "asinh": f.asinh,
        "atanh": lambda a: apply("copysign", 0.5 * f.log1p(2 * abs(a) / (1 - abs(a))), a),
        "sinh": f.sinh,
        "cosh": f.cosh,
        "tanh": f.tanh,
        "tanh_backward": lambda g, y: g * (1 - y * y),
        "sigmoid": f.sigmoid,
        "sigmoid_backward": lambda g, y: g * (1 - y) * y,
        "erf": f.erf,
    }


def _hypot(a: Expr, b: Expr) -> Expr:
    large, small = maximum(abs(a), abs(b)), minimum(abs(a), abs(b))
    ratio = where(large.eq(small), 1, small / large)
    return where(abs(a).eq(math.inf) | abs(b).eq(math.inf), math.inf, large * apply("sqrt", 1 + ratio * ratio))


def _activations(f: Functions) -> Table:
    root = math.sqrt(2 / math.pi)

    def normal_cdf(a: Expr, approximate: str) -> Expr:
        odd = f.erf(a * math.sqrt(0.5)) if approximate == "none" else f.tanh(root * (a + 0.044715 * a * a * a))
        return 0.5 * (1 + odd)

    def gelu_backward(g: Expr, a: Expr, approximate: str = "none") -> Expr:
        cdf = normal_cdf(a, approximate)
        if approximate == "none":
            return g * (cdf + a * (root / 2) * f.exp(-0.5 * a * a))
        return g * (cdf + a * 2 * cdf * (1 - cdf) * root * (1 + 3 * 0.044715 * a * a))

    def elu_backward(g: Expr, alpha: Expr, scale: Expr, inner: Expr, is_result: Expr, a: Expr) -> Expr:
        below = where(is_result, a + alpha * scale, alpha * scale * f.exp(a * inner))
        return g * where(a <= 0, inner * below, scale)

    def softplus(a: Expr, beta: Expr | float = 1, threshold: Expr | float = 20) -> Expr:
        return where(a * beta > threshold, a, f.log1p(f.exp(a * beta)) / beta)

    def mish_backward(g: Expr, a: Expr) -> Expr:
        t = f.tanh(softplus(a))
        return g * (t + a * f.sigmoid(a) * (1 - t * t))

    return {
        "softplus": softplus,
        "softplus_backward": lambda g, a, beta, threshold: where(a * beta > threshold, g, g * f.sigmoid(a * beta)),
        "log_sigmoid_forward": lambda a: minimum(a, 0) - f.log1p(f.exp(-abs(a))),
        "log_sigmoid_backward": lambda g, a, _: g * f.sigmoid(-a),
        "silu": lambda a: a * f.sigmoid(a),
        "silu_backward": lambda g, a: g * f.sigmoid(a) * (1 + a * (1 - f.sigmoid(a))),
        "mish": lambda a: a * f.tanh(softplus(a)),
        "mish_backward": mish_backward,
        "gelu": lambda a, approximate="none": a * normal_cdf(a, approximate),
        "gelu_backward": gelu_backward,
        "elu": lambda a, alpha=1, scale=1, inner=1: where(a > 0, a, f.expm1(a * inner) * alpha) * scale,
        "celu": lambda a, alpha=1: where(a > 0, a, f.expm1(a / alpha) * alpha),
        "elu_backward": elu_backward,
    }
