"""The errors that `protect` raises where it cannot give backward the saved values."""

from __future__ import annotations

import weakref
from collections.abc import Callable

from torch import Tensor

from torchsan.source.sites import locate
from torchsan.trace import faults
from torchsan.trace.devices import PendingFlag, is_capturing
from torchsan.trace.private import at_end_of_backward, backward_id, is_in_backward, unobserved
from torchsan.undo.conflicts import ON_CONFLICT, Conflict, cures
from torchsan.undo.save import Save


def refusal(save: Save, reason: str, kept_in: str | None = None) -> RuntimeError:
    """The error to raise. The checks are told of it first. `kept_in` is as in `Conflict`."""
    place, cause = locate(save.site.code, save.site.lasti), save.first_write()
    write = locate(cause.site.code, cause.site.lasti) if cause and kept_in else None
    where = f" at {write.path}:{write.line}" if write else ""
    advice = "; ".join(cures(kept_in)) if kept_in else "give that line a copy of the tensor, with .clone()"
    error = RuntimeError(
        f"torchsan.protect() cannot restore a tensor that was saved for backward at {place.path}:{place.line} and then "
        f"modified by an inplace operation{where}: {reason}. {advice[0].upper()}{advice[1:]}."
    )
    ON_CONFLICT.emit(Conflict(save, cause, error=error, kept_in=kept_in))
    return faults.mark_intended(error)


class _Comparisons(list[tuple[PendingFlag, Callable[[], Exception]]]):
    """The unfinished comparisons of one backward pass, each with its error. They share one wait for the device."""

    def verify(self) -> None:
        with unobserved():  # the newest first, since the others are then ready
            errors = [error for flag, error in reversed(self) if flag.wait()]
        if errors:
            raise errors[-1]()


_by_backward: weakref.WeakValueDictionary[int, _Comparisons] = weakref.WeakValueDictionary()


def raise_if(has_changed: Callable[[], Tensor], tensor: Tensor, error: Callable[[], Exception]) -> None:
    """Raise if `has_changed`, a comparison of this tensor, is true. On a device, that is when backward ends.

    While a CUDA graph is captured there are no values to compare; the warm-up runs have had the same comparison.
    """
    if is_capturing(tensor.device):
        return
    is_deferred = not tensor.is_cpu and is_in_backward()
    new = _Comparisons()
    comparisons = _by_backward.setdefault(backward_id(), new) if is_deferred else new
    with unobserved():
        comparisons.append((PendingFlag(has_changed()), error))
    if not is_deferred:
        comparisons.verify()
    elif comparisons is new:
        at_end_of_backward(comparisons.verify)
