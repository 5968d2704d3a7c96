"""Raises where `protect` finds that values have changed, with at most one wait for the device in a backward pass."""

from __future__ import annotations

import weakref
from collections.abc import Callable

from torch import Tensor

from torchsan.trace.devices import PendingFlag, is_capturing
from torchsan.trace.private import at_end_of_backward, backward_id, is_in_backward, unobserved


class _Comparisons:
    """Those of one backward pass, each with the error to raise if it finds a change."""

    def __init__(self) -> None:
        self.pending: list[tuple[PendingFlag, Callable[[], Exception]]] = []

    def verify(self) -> None:
        with unobserved():  # the newest first, since the others are then ready
            errors = [error for flag, error in reversed(self.pending) if flag.wait()]
        if errors:
            raise errors[-1]()


_by_backward: weakref.WeakValueDictionary[int, _Comparisons] = weakref.WeakValueDictionary()


def raise_if(has_changed: Callable[[], Tensor], tensor: Tensor, error: Callable[[], Exception]) -> None:
    """`has_changed` compares this tensor with what it was. On a device, the error comes when backward ends.

    While a CUDA graph is captured there are no values to compare; the warm-up runs have had the same comparison.
    """
    if is_capturing(tensor.device):
        return
    is_deferred = not tensor.is_cpu and is_in_backward()
    new = _Comparisons()
    comparisons = _by_backward.setdefault(backward_id(), new) if is_deferred else new
    with unobserved():
        comparisons.pending.append((PendingFlag(has_changed()), error))
    if not is_deferred:
        comparisons.verify()
    elif comparisons is new:
        at_end_of_backward(comparisons.verify)
