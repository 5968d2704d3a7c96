"""Methods and attributes, for `probe`. PyTorch itself decides, on a meta tensor with the same layout."""

from typing import Any

import torch
from torch import Tensor

from torchsan.operators.families import CONVERSIONS, RESHAPES
from torchsan.ops.probe_step import Copy, Step, spelled

_RESHAPES = RESHAPES - {"contiguous"}
_RESOLVES = frozenset({"resolve_conj", "resolve_neg"})
_SIZED_BY_VALUES = frozenset({"masked_select", "nonzero", "argwhere", "unique", "unique_consecutive"})
_NEW_TENSOR = "write to {name} itself or to a view of it"


def attribute_step(meta: Tensor, name: str, attribute: str) -> Step:
    return Step(f"{name}.{attribute}", getattr(meta, attribute), f".{attribute} never copies")


def call_steps(
    meta: Tensor, device: torch.device, name: str, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Step | list[Step]:
    """What `meta.method(...)` does to a tensor on `device`: a list where it returns several tensors."""
    arguments = [*map(spelled, args), *(f"{key}={spelled(value)}" for key, value in kwargs.items())]
    text = f"{name}.{method}({', '.join(arguments)})"
    if method in CONVERSIONS or method == "numpy":
        return _conversion(meta, device, name, text, method, args, kwargs)
    if method in _SIZED_BY_VALUES:
        return Step(text, None, f"{method} always makes a new tensor", Copy(_NEW_TENSOR.format(name=name)))
    if method != "tensor_split":  # which reads its cut points
        args, kwargs = tuple(map(_on_meta, args)), {key: _on_meta(value) for key, value in kwargs.items()}
    result = getattr(meta, method)(*args, **kwargs)
    if isinstance(result, Tensor):
        return _step_for(meta, result, name, text, method)
    if isinstance(result, tuple) and not isinstance(result, torch.Size):
        return [_step_for(meta, piece, name, f"{text}[{number}]", method) for number, piece in enumerate(result)]
    raise TypeError(f"{text} gives {type(result).__name__}, not a tensor, so it is neither a view nor a copy")


def _on_meta(value: Any) -> Any:
    is_data = isinstance(value, Tensor) and value.dim() > 0  # a scalar may be read as a number
    return torch.empty_like(value, device="meta") if is_data else value


def _step_for(meta: Tensor, result: Tensor, name: str, text: str, method: str) -> Step:
    before, after, strides = list(meta.shape), list(result.shape), meta.stride()
    if result.untyped_storage() is meta.untyped_storage():
        if method in _RESHAPES:
            why = f"strides {strides} can step through shape {after} ({method} copies where they cannot)"
        elif method == "contiguous":
            why = f"{name} has that layout already (contiguous copies where it has not)"
        elif method in _RESOLVES:
            why = f"{name} has nothing to resolve ({method} copies where it has)"
        else:
            why = f"{method} describes the same memory anew"
        return Step(text, result, why)
    if method in _RESHAPES:
        why = f"{name} has shape {before} and strides {strides}, and no strides step through that as shape {after}"
        if method == "ravel":
            why = f"ravel returns a contiguous tensor, and {name}, with strides {strides}, is not contiguous"
        return Step(text, result, why, _put_back(text, f"{name}.copy_(part.reshape({before}))"))
    if method == "contiguous":
        why = f"{name} has strides {strides}, and that layout needs {result.stride()}"
    elif method in _RESOLVES:
        why = f"{name} is a lazily conjugated or negated view, whose values {method} has to work out"
    elif method == "clone":
        why = "clone always copies"
    else:
        return Step(text, result, f"{method} makes a new tensor", Copy(_NEW_TENSOR.format(name=name)))
    return Step(text, result, why, _put_back(text, f"{name}.copy_(part)"))


def _conversion(
    meta: Tensor, device: torch.device, name: str, text: str, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Step:
    """A meta tensor has no device to compare, so an empty tensor on the real one takes the call first."""
    layout = {key: value for key, value in kwargs.items() if key == "memory_format"}
    empty = torch.empty(0, dtype=meta.dtype, device=device)
    if method == "numpy":
        empty.requires_grad_(meta.requires_grad).numpy(*args, **kwargs)  # raises where the real call would
        moved, result = empty.cpu(), meta.detach().resolve_conj().resolve_neg()
    else:
        moved = getattr(empty, method)(*args, **{key: value for key, value in kwargs.items() if key not in layout})
        if not isinstance(moved, Tensor):
            raise TypeError(f"{text} gives {type(moved).__name__}, not a tensor, so it is neither a view nor a copy")
        result = meta.to(moved.dtype, **layout)
    dtype, wanted = (str(tensor.dtype).removeprefix("torch.") for tensor in (meta, moved))
    if moved is empty and result.untyped_storage() is meta.untyped_storage():
        why = f"{name} is {dtype} on {device} already ({method} copies where something has to change)"
        return Step(text, result, "the array wraps the tensor's own memory" if method == "numpy" else why)
    if moved.device != device:
        why = f"the elements have to move from {device} to {moved.device}"
    elif dtype != wanted:
        why = f"the elements have to be converted from {dtype} to {wanted}"
    elif moved is not empty:
        why = "copy=True asks for one"
    else:
        why = f"{name} does not lie in memory in the form asked for"
    source = "torch.from_numpy(part)" if method == "numpy" else "part"
    return Step(text, result.clone(), why, _put_back(text, f"{name}.copy_({source})"), moved.device)


def _put_back(text: str, statement: str) -> Copy:
    return Copy(f"edit `part = {text}` and put it back: `{statement}`", is_whole=True)
