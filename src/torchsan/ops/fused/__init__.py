"""Fused CPU loops, compiled by numba. Import the modules in here only where `why_unavailable()` is None.

tracing     runs a kernel function and its derivative, and records the ATen operators
operators   turns those into expressions, with the help of `functions` (exp, log, ...)
terms       finds the parts of an expression that depend on w alone
lanes       turns expressions into vector instructions that numba loops can call
loops       the loops of a convolution; `summation` has that of add_n
build       compiles a loop, caches it on disk and runs it on threads; `cache` keeps damaged files from it
"""

import functools

import torch

DTYPES = (torch.float32, torch.float64)


class NotFusable(Exception):
    """Why a kernel function must take the tiled path."""


@functools.cache
def why_unavailable() -> str | None:
    try:
        import numba
    except ImportError as error:
        return f"numba cannot be imported ({error}); install torchsan[fast]"
    return "NUMBA_DISABLE_JIT is set" if numba.config.DISABLE_JIT else None
