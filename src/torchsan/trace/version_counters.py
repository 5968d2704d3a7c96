"""Tells whether two tensors share a version counter, without moving it.

PyTorch has no function for that. To move one version and look at the other disturbs other threads: it can undo their
own move, and it makes their saves raise. So this reads the counter's address out of the C++ tensor.
"""

from __future__ import annotations

import ctypes
from functools import cache

import torch
from torch import Tensor

from torchsan.trace import private

_WORD = ctypes.sizeof(ctypes.c_void_p)
_FIRST_WORDS = 12
"""The address is among a tensor's first fields. The whole tensor is twice as large."""


def share_version(a: Tensor, b: Tensor) -> bool:
    """Whether a write through one moves the version of the other."""
    offset = counter_offset()
    if offset is None:
        return private.share_version(a, b)
    address = _word_at(a, offset)
    return address is not None and address == _word_at(b, offset)  # an inference tensor has no counter


@cache
def counter_offset() -> int | None:
    """Where a C++ tensor holds the address: in the one field that `detach` passes on and `.data` does not."""
    with private.unobserved():
        tensor = torch.empty(2, device="cpu")
        sharing, apart = (tensor.detach(), tensor[1:]), (tensor.data, torch.empty(2, device="cpu"))
    offsets = [
        offset
        for offset in range(0, _FIRST_WORDS * _WORD, _WORD)
        if all(_word_at(each, offset) == _word_at(tensor, offset) for each in sharing)
        if len({_word_at(each, offset) for each in (tensor, *apart)} - {None}) == 3
    ]
    return offsets[0] if len(offsets) == 1 else None


def _word_at(tensor: Tensor, offset: int) -> int | None:
    return ctypes.c_void_p.from_address(tensor._cdata + offset).value
