"""Fresh inputs for each call, and comparisons of whatever functions take and return."""

import contextlib
import dataclasses
import math
import random
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from torchsan.ops.eager import is_plain
from torchsan.ops.snapshot import deep_copy

Leaves = dict[str, Any]


def leaves(value: Any, path: str = "", within: tuple[int, ...] = ()) -> Leaves:
    """The tensors and other plain values inside `value`, under paths such as `[0].weight`."""
    if isinstance(value, Tensor | str | bytes | type) or id(value) in within:
        return {path: value}
    parts: dict[str, Any]
    if isinstance(value, torch.nn.Module):
        parts = {f".{name}": tensor for name, tensor in (*value.named_parameters(), *value.named_buffers())}
    elif isinstance(value, Mapping):
        parts = {f"[{key!r}]": item for key, item in value.items()}
    elif isinstance(value, list | tuple):
        parts = {f"[{place}]": item for place, item in enumerate(value)}
    elif dataclasses.is_dataclass(value):
        parts = {f".{field.name}": getattr(value, field.name, None) for field in dataclasses.fields(value)}
    elif hasattr(value, "__dict__") and not callable(value) and _compares_by_identity(value) and len(within) < 8:
        parts = {f".{name}": item for name, item in vars(value).items()}
    else:
        return {path: value}
    found: Leaves = {}
    for step, part in parts.items():
        found |= leaves(part, path + step, (*within, id(value)))
    return found


def _compares_by_identity(value: Any) -> bool:
    return not any("__eq__" in vars(base) for base in type(value).__mro__[:-1])


def _is_array(value: Any) -> bool:
    return isinstance(value, Tensor) or hasattr(value, "__array_interface__")


def copies(found: Leaves) -> Leaves:
    """The values as they are now."""
    return {path: _copy(value) for path, value in found.items()}


def _copy(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.detach().clone()
    return value.copy() if _is_array(value) and hasattr(value, "copy") else value


def _as_tensor(value: Any) -> Tensor | None:
    if isinstance(value, Tensor):
        return value.detach().to_dense().cpu()
    with contextlib.suppress(TypeError, ValueError, RuntimeError):
        if isinstance(value, float | complex):
            return torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else torch.complex128)
        if _is_array(value):
            return torch.tensor(value.__array__().copy())
    return None


def identical(a: Any, b: Any) -> bool:
    x, y = _as_tensor(a), _as_tensor(b)
    if x is not None and y is not None:
        return (x.shape, x.dtype) == (y.shape, y.dtype) and bool(((x == y) | (x.isnan() & y.isnan())).all())
    if x is not None or y is not None:
        return False
    if _compares_by_identity(a):  # no notion of equal values
        return type(a) is type(b)
    equal = a == b
    return bool(equal.all() if hasattr(equal, "all") else equal)


def difference(actual: Leaves, expected: Leaves, rtol: float | None, atol: float | None) -> str | None:
    """The first way in which they disagree, or None."""
    if actual.keys() != expected.keys():
        return f"{min(actual.keys() ^ expected.keys()) or 'the value'} is in only one of them"
    for path, wanted in expected.items():
        x, y = _as_tensor(actual[path]), _as_tensor(wanted)
        if x is not None and y is not None:
            mismatch = _tensor_difference(x, y, rtol, atol)
        else:
            mismatch = None if identical(actual[path], wanted) else "has another value"
        if mismatch:
            return f"{path} {mismatch}".lstrip()
    return None


def _tensor_difference(x: Tensor, y: Tensor, rtol: float | None, atol: float | None) -> str | None:
    if x.shape != y.shape:
        return f"has shape {list(x.shape)}, not {list(y.shape)}"
    epsilons = [torch.finfo(t.dtype).eps for t in (x, y) if t.is_floating_point() or t.is_complex()]
    if not epsilons and rtol is None and atol is None:
        return None if torch.equal(x.long(), y.long()) else f"differs in {int((x != y).sum())} of {x.numel()} elements"
    wide = torch.promote_types(torch.promote_types(x.dtype, y.dtype), torch.float64)
    x, y = x.to(wide), y.to(wide)
    # Another order of summation moves an element by a share of its terms, not of itself, which may be near zero.
    rtol = max(epsilons, default=0) ** (2 / 3) if rtol is None else rtol
    if atol is None:
        typical = float(y[y.isfinite()].abs().mean())
        atol = rtol * typical if math.isfinite(typical) else 0
    wrong = ~torch.isclose(x, y, rtol, atol, equal_nan=True)
    return f"differs by up to {float((x - y)[wrong].abs().max()):.3g}" if wrong.any() else None


@contextlib.contextmanager
def same_randomness() -> Iterator[None]:
    """Put the generators of torch, Python and NumPy back afterwards, so that the next block draws the same."""
    numpy = sys.modules.get("numpy")
    python_state, numpy_state = random.getstate(), numpy.random.get_state() if numpy else None
    try:
        with torch.random.fork_rng(devices=range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []):
            yield
    finally:
        random.setstate(python_state)
        if numpy:
            numpy.random.set_state(numpy_state)


def fresh_inputs(setup: Callable[[], Any] | None) -> Callable[[], tuple[Any, ...]]:
    """A function that gives the same arguments every time, in new memory."""

    def make() -> tuple[Any, ...]:
        with same_randomness():
            made = setup() if setup else ()
        return made if type(made) is tuple else (made,)

    original = make()
    first, second = leaves(original), leaves(make())
    pairs = ((first[path], second[path]) for path in first)
    if first.keys() == second.keys() and all(identical(a, b) and not _shared(a, b) for a, b in pairs):
        return make
    # `setup` hands out objects that it keeps, or draws from a generator of its own.
    differentiable = [path for path, value in first.items() if isinstance(value, Tensor) and not value.is_leaf]

    def copy() -> tuple[Any, ...]:
        copied = deep_copy(original, keep_graph=False, compact=False)
        found = leaves(copied) if differentiable else {}
        for path in differentiable:
            found[path].requires_grad_()
        return copied

    return copy


def _shared(a: Any, b: Any) -> bool:
    if isinstance(a, Tensor) and is_plain(a) and a.numel():
        return bool(a.data_ptr() == b.data_ptr())
    if hasattr(a, "__array_interface__") and a.shape:
        return bool(a.__array_interface__["data"] == b.__array_interface__["data"])
    return a is b and isinstance(a, Tensor)
