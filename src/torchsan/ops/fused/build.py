"""Compile a loop for one kernel, keep it on disk, and run it on threads."""

import ctypes
import functools
import hashlib
import itertools
import threading
import types
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numba
import torch
from torch import Tensor

from torchsan.ops.fused.cache import checked_files
from torchsan.ops.fused.expression import Program
from torchsan.ops.fused.lanes import TARGET, element_type, lane_count, register_width, routine

_WORK_PER_THREAD = 2_000_000  # elementwise operations; less does not repay starting a thread


class Loop:
    """A compiled loop. It takes tensors and integers, and releases the GIL."""

    def __init__(self, compiled: Any, arity: int) -> None:
        self.compiled = compiled  # owns the machine code
        self._function = ctypes.CFUNCTYPE(None, *[ctypes.c_ssize_t] * arity)(compiled.address)

    def __call__(self, *arguments: Tensor | int) -> None:
        # Never `.numpy()`, which would mark the user's memory as shared with NumPy for good.
        self._function(*[value.data_ptr() if isinstance(value, Tensor) else value for value in arguments])


@functools.cache
def build(loop: Callable[..., None], dtype: torch.dtype, **names: Program | float) -> Loop:
    """Compile `loop` with `names`, LANES and WIDTH among its globals. Its annotations name its argument types."""
    real = element_type(dtype)
    kinds = {
        "int": numba.intp,
        "Reals": numba.types.CPointer(real),
        "Doubles": numba.types.CPointer(numba.float64),
        "Integers": numba.types.CPointer(numba.int64),
        "Addresses": numba.types.CPointer(numba.types.CPointer(real)),
    }
    arguments = [kinds[kind] for name, kind in loop.__annotations__.items() if name != "return"]
    bound = {name: routine(value) if isinstance(value, Program) else value for name, value in names.items()}
    sizes = {"LANES": lane_count(dtype), "WIDTH": register_width(dtype)}
    function = types.FunctionType(loop.__code__, loop.__globals__ | bound | sizes | {"real": real})
    # numba files code under the function's name, and numbers the variants of one name without a lock, so two
    # processes can swap them. With all that matters in the name, each file has one possible content.
    identity = repr((dtype, names, TARGET, numba.__version__, _sources()))
    function.__qualname__ = f"{loop.__name__}_{hashlib.sha256(identity.encode()).hexdigest()[:32]}"
    compile = functools.partial(numba.cfunc, numba.void(*arguments), error_model="numpy")
    try:
        with checked_files(function):
            compiled = compile(cache=True)(function)
    except Exception:  # no writable folder, or a full disk; any other fault comes again below
        compiled = compile()(function)
    return Loop(compiled, len(arguments))


@functools.cache
def _sources() -> str:
    """numba notices changes only in the file of the loop itself."""
    files = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def shares(count: int, multiple: int, work: int) -> list[tuple[int, int]]:
    """Cut `range(count)` at multiples of `multiple`, into as many parts as PyTorch has threads and `work` repays."""
    units = -(-count // multiple)
    parts = max(1, min(torch.get_num_threads(), units, work // _WORK_PER_THREAD))
    cuts = [min(count, units * part // parts * multiple) for part in range(parts + 1)]
    return list(itertools.pairwise(cuts))


def run_together(loop: Loop, calls: Sequence[Sequence[Tensor | int]]) -> None:
    """Make each call on a thread of its own. numba's pool would not survive the fork of a DataLoader."""
    threads = [threading.Thread(target=loop, args=arguments) for arguments in calls[1:]]
    try:
        for thread in threads:
            thread.start()
        loop(*calls[0])
    finally:
        for thread in threads:
            if thread.ident is not None:
                thread.join()
