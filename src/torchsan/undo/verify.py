"""Raises where `protect` finds that values have changed, with at most one wait for the device in a backward pass."""

from __future__ import annotations

from collections.abc import Callable

from torch import Tensor

from torchsan.trace.devices import PendingFlag, is_capturing
from torchsan.trace.private import at_end_of_backward, is_in_backward, unobserved


def raise_if(has_changed: Callable[[], Tensor], tensor: Tensor, error: Callable[[], Exception]) -> None:
    """`has_changed` compares this tensor with what it was. On a device, the error comes when backward ends.

    While a CUDA graph is captured there are no values to compare; the warm-up runs have had the same comparison.
    """
    if is_capturing(tensor.device):
        return
    with unobserved():
        flag = PendingFlag(has_changed())

    def verify() -> None:
        with unobserved():
            is_wrong = flag.wait()
        if is_wrong:
            raise error()

    if tensor.is_cpu or not is_in_backward():
        verify()
    else:
        at_end_of_backward(verify)
