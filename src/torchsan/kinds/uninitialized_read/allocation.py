"""What is known of one storage that has unwritten elements."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchsan.checks.elements import Elements
from torchsan.kinds.uninitialized_read.cures import Use
from torchsan.trace.sites import CallSite
from torchsan.trace.storage_records import StorageRecord, bytes_of
from torchsan.trace.store_log import StoreLog

_SAMPLE = 2**14


class Read(NamedTuple):
    """The first arithmetic on some unwritten elements."""

    use: Use
    site: CallSite
    elements: Elements


@dataclass(slots=True)
class Allocation:
    """A storage that is not yet written everywhere."""

    site: CallSite
    size: int
    itemsize: int
    sample: Tensor
    """Some of its original bytes. If they change without a traced write, foreign code is filling the tensor."""
    device: torch.device
    log: StoreLog
    flags: Tensor | None = None
    """One for each element, which says that it is unwritten unless `log` has a store to it. None while all are."""
    reads: int = 0
    is_partly_filled: bool = False
    written_since_check: int = 0
    read: Read | None = None
    """Set for a result of arithmetic on unwritten elements. It is reported unless those are masked or left out."""
    kept_by: int = 0
    """The identity of the running call, if that computes in place and so leaves the flags as they are."""
    names: dict[str, Any] | None = None
    """On a device, the globals of the function that made it."""
    origin: weakref.ref[StorageRecord] | None = None
    """On a CUDA device, the storage in which the unwritten elements were allocated."""

    @property
    def unwritten(self) -> Tensor | None:
        """The flags, up to date. The caller is `unobserved`."""
        if self.log:
            self.log.clear_flags(self.made_flags())
        return self.flags

    def made_flags(self) -> Tensor:
        if self.flags is None:
            self.flags = torch.ones(self.size, dtype=torch.bool, device=self.device)
        return self.flags

    def is_reinterpreted_by(self, tensor: Tensor) -> bool:
        """Whether the flags no longer fit, as after `view(dtype)` or `resize_`."""
        return tensor.element_size() != self.itemsize or tensor.untyped_storage().nbytes() != self.size * self.itemsize

    def unwritten_in(self, tensor: Tensor) -> Tensor:
        if (unwritten := self.unwritten) is None:
            return torch.ones((), dtype=torch.bool, device=tensor.device).expand(tensor.shape)
        return unwritten.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def sampled(per_element: Tensor) -> Tensor:
    return per_element[:: max(len(per_element) // _SAMPLE, 1)]


def sample_of(tensor: Tensor) -> Tensor:
    return sampled(bytes_of(tensor.untyped_storage()).view(-1, tensor.element_size()))
