"""One step in a chain of probed calls, and how its arguments are spelled."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from torchsan.regions.picture import Picture


class Copy(NamedTuple):
    """What a probe says about a step that copies: how to write to the original, and which elements are copied."""

    advice: str
    picture: Callable[[], Picture] | None = None  # of the elements copied, where an index picked them
    is_whole: bool = False  # every element is copied


class Step(NamedTuple):
    """The result of one indexing or one method call in a probed expression, and why it is a view or a copy."""

    text: str  # the whole expression so far
    meta: torch.Tensor | None  # a meta tensor laid out as the result is; None if its shape depends on unknown values
    why: str
    copy: Copy | None = None
    device: torch.device | None = None  # where the result is, if it moved


def spelled(value: Any) -> str:
    """An argument or index as it would stand in source. Tensors and long lists get a name."""
    if value is Ellipsis:
        return "..."
    if isinstance(value, slice):
        start, stop, step = ("" if end is None else spelled(end) for end in (value.start, value.stop, value.step))
        return f"{start}:{stop}:{step}" if step else f"{start}:{stop}"
    if hasattr(value, "ndim"):
        dtype = str(value.dtype)
        if "bool" in dtype:
            return "mask"
        if "int" not in dtype:
            return "other"
        return "index" if value.ndim or getattr(value, "is_meta", False) else str(int(value))
    if isinstance(value, torch.Size):
        return repr(tuple(value))
    if isinstance(value, torch.device):
        return repr(str(value))
    text = repr(value)
    return "index" if isinstance(value, list | tuple) and len(text) > 48 else text
