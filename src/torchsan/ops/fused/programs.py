"""A traced kernel function and a reduction, combined into the steps that the loops call."""

import functools
import math

from torchsan.ops.fused import loops
from torchsan.ops.fused.build import Loop, build
from torchsan.ops.fused.expression import Expr, Program, apply, argument, maximum, minimum, where
from torchsan.ops.fused.terms import split_terms
from torchsan.ops.fused.tracing import Tape, lower

_START = {"sum": 0.0, "max": -math.inf, "min": math.inf}


def _combine(reduce: str, value: Expr, total: Expr) -> Expr:
    if reduce == "sum":
        return apply("fmuladd", *value.operands, total) if value.op == "mul" else total + value
    return maximum(value, total) if reduce == "max" else minimum(value, total)


def _split(tape: Tape, backward: bool) -> tuple[list[Expr], list[Expr]]:
    """The terms of w alone, and what remains of the value and, for backward, the gradients."""
    value, gradients = lower(tape)
    return split_terms([value, *gradients] if backward else [value], tape.scalar_count + tape.number_count)


@functools.lru_cache(maxsize=256)
def terms_loop(tape: Tape, backward: bool) -> tuple[Loop, int] | None:
    """The loop that tabulates the terms, and their number, if there are any."""
    terms, _ = _split(tape, backward)
    if not terms:
        return None
    return build(loops.tabulate, tape.dtype, TERMS=len(terms), compute_terms=Program.of(*terms)), len(terms)


@functools.lru_cache(maxsize=256)
def forward_loop(tape: Tape, reduce: str) -> Loop:
    terms, (value,) = _split(tape, backward=False)
    accumulate = Program.of(_combine(reduce, value, argument(2)))  # of x, w, total
    return build(loops.forward, tape.dtype, START=_START[reduce], TERMS=len(terms), accumulate=accumulate)


@functools.lru_cache(maxsize=256)
def backward_loop(tape: Tape, reduce: str) -> Loop:
    terms, (value, for_x, *others) = _split(tape, backward=True)
    counts = {"SCALARS": len(others) - 1, "TERMS": len(terms)}
    differentiate = Program.of(argument(3) + for_x, *others)  # of x, w, grad, total
    if reduce == "sum":
        return build(loops.backward, tape.dtype, EXTREME=False, differentiate=differentiate, **counts)
    # As in `amax`, equal winners share the gradient, and a NaN spreads: nothing loses to it.
    best = argument(2)
    loses = value < best if reduce == "max" else value > best
    grad, ties = argument(0), argument(1)
    return build(
        loops.backward,
        tape.dtype,
        EXTREME=True,
        count_ties=Program.of(argument(3) + where(loses, 0, 1)),  # of x, w, best, ties
        divide_among_ties=Program.of(where(best.ne(best), best, grad / ties)),
        select=Program.of(where(loses, 0, argument(3))),  # of x, w, best, share
        differentiate=differentiate,
        **counts,
    )
