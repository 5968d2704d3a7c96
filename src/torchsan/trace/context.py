"""What a stack says about the module that is at work. Slow, so kept for rare events."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise
from types import FrameType

from torch import nn

from torchsan.trace.devices import is_capturing
from torchsan.trace.sites import USER, owners

_MODULE_CALL = nn.Module._call_impl.__code__


def is_in_module_call(stack: Iterable[FrameType]) -> bool:
    """Whether a module's forward pass is running."""
    return any(frame.f_code is _MODULE_CALL for frame in stack)


def running_module(stack: Iterable[FrameType]) -> str | None:
    """The innermost module, as `encoder.layers.3.act: ReLU(inplace=True)`, if a library's code is running for it."""
    chain: list[nn.Module] = []
    for frame in stack:
        if frame.f_code is _MODULE_CALL:
            chain.append(frame.f_locals["self"])
        elif not chain and owners[frame.f_code.co_filename] == USER:
            return None
    if not chain:
        return None
    names: list[str] = []
    for child, parent in pairwise(chain):
        name = next((name for name, module in parent.named_modules() if module is child), None)
        if name is None:
            break
        names.insert(0, name)
    # To describe itself, a module may read its weights.
    may_describe = not any(is_capturing(each.device) for each in chain[0].parameters(recurse=False))
    described = f"{type(chain[0]).__name__}({' '.join(chain[0].extra_repr().split()) if may_describe else '...'})"
    path = ".".join(filter(None, names))
    return f"{path}: {described}" if path else described
