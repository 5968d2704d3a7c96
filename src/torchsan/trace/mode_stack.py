"""Puts our function mode on a thread's stack of modes and takes it off, and leaves the program's modes as they are."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling
from torch.overrides import TorchFunctionMode

from torchsan.trace.calls import CallMode
from torchsan.trace.private import C, Function, count_function_modes, never_compiled

_mode_at, _push_mode, _pop_mode = C._get_function_stack_at, C._push_on_torch_function_stack, C._pop_torch_function_stack


def stack() -> list[Any]:
    return list(map(_mode_at, range(count_function_modes())))


def _set_stack(modes: list[Any]) -> None:
    while count_function_modes():
        _pop_mode()
    for mode in modes:
        _push_mode(mode)


@never_compiled
def start(*, below_others: bool = False) -> CallMode | None:
    """Trace this thread's calls; None if they are already. `below_others` lets the program's modes end first."""
    if not count_function_modes():  # as in each backward
        _push_mode(own := CallMode())
        return own
    modes = stack()
    if any(isinstance(mode, CallMode) for mode in modes):
        return None
    own = CallMode()
    at = _lowest_free_place(modes) if below_others else len(modes)
    _set_stack([*modes[:at], own, *modes[at:]])
    return own


@contextmanager
def below_the_programs_modes() -> Iterator[None]:
    """A function mode that is pushed inside lies below the program's, so that their `with` blocks pop their own."""
    modes = stack()
    lifted = modes[_lowest_free_place(modes) :]
    for _ in lifted:
        _pop_mode()
    try:
        yield
    finally:
        for mode in lifted:
            _push_mode(mode)


def _lowest_free_place(modes: list[Any]) -> int:
    """The mode of `set_default_device` insists on the lowest."""
    return 1 if modes and modes[0] is getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None) else 0


@never_compiled
def stop(own: TorchFunctionMode) -> None:
    if count_function_modes() == 1 and _mode_at(0) is own:
        _pop_mode()
    else:
        _set_stack([mode for mode in stack() if mode is not own])


class paused:
    """A context in which this thread's calls are not traced. Other modes stay as they are."""

    __slots__ = ("_modes",)

    def __enter__(self) -> None:
        if count_function_modes() == 1 and isinstance(_mode_at(0), CallMode):  # as usual, three times in each step
            self._modes = [_pop_mode()]
        else:
            self._modes = stack()
            _set_stack([mode for mode in self._modes if not isinstance(mode, CallMode)])

    def __exit__(self, *_: object) -> None:
        _set_stack(self._modes)


def popping_mode(original: Function) -> Function:
    """Each call of a function that PyTorch writes in Python enters this context, which as a generator is slow."""

    def pop_mode_temporarily() -> Any:
        return original() if is_dynamo_compiling() else _TopModePopped()

    return pop_mode_temporarily


class _TopModePopped:
    """A context without the innermost function mode, whoever's that is."""

    __slots__ = ("_mode",)

    @never_compiled
    def __enter__(self) -> Any:
        mode = self._mode = _pop_mode()
        return mode

    @never_compiled
    def __exit__(self, *_: object) -> None:
        _push_mode(self._mode)
