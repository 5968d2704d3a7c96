"""PyTorch's stack of saved-tensor hooks. Older releases do not tell what is on top, so there we keep our own list."""

from __future__ import annotations

import gc
import sys
import threading
from collections.abc import Callable

from torch.autograd.graph import saved_tensors_hooks

from torchsan.trace import faults, threads
from torchsan.trace.private import C, Function
from torchsan.trace.support import UnsupportedTorch

Functions = tuple[Function, Function]

_autograd = C._autograd
_push, _pop = _autograd._push_saved_tensors_default_hooks, _autograd._pop_saved_tensors_default_hooks
_disable, _enable = _autograd._saved_tensors_hooks_disable, _autograd._saved_tensors_hooks_enable
is_enabled: Callable[[], bool] = _autograd._saved_tensors_hooks_is_enabled
IS_LISTED = not hasattr(_autograd, "_top_saved_tensors_default_hooks")
"""Whether we keep the list. Then everybody's pushes and pops must come through this module."""


class _ThreadState(threading.local):
    """The hooks that this thread has pushed, oldest first, where PyTorch cannot be asked for them."""

    def __init__(self) -> None:
        self.pushed: list[Functions] = []


_state = _ThreadState()


def listed() -> list[Functions]:
    """This thread's hooks, as far as they are known. An engine's thread starts from those of its caller."""
    if not IS_LISTED:
        return []
    try:
        return [pair for caller in threads.engine_callers()[:1] for pair in caller.hooks] + _state.pushed
    except Exception as error:
        faults.report_or_raise(error)
        return list(_state.pushed)


def push(pack: Function, unpack: Function) -> None:
    _push(pack, unpack)
    if IS_LISTED:
        _state.pushed.append((pack, unpack))


def pop() -> None:
    _pop()
    del _state.pushed[-1:]


def top() -> Functions | None:
    if not IS_LISTED:
        pair: Functions | None = _autograd._top_saved_tensors_default_hooks(True)
        return pair
    if not (known := listed()) and not _is_empty():
        _state.pushed.append(_identify_top())
        known = _state.pushed
    return known[-1] if known else None


def _is_empty() -> bool:
    if not is_enabled():
        return True
    try:
        _disable("")  # which refuses while any hooks are on
    except RuntimeError:
        return False
    finally:
        _enable()
    return True


def _identify_top() -> Functions:
    """For hooks from before the list was kept. Taking them off the stack frees one reference to each function."""
    contexts = (each for each in gc.get_objects() if issubclass(type(each), saved_tensors_hooks))
    pairs = [(each.pack_hook, each.unpack_hook) for each in contexts if hasattr(each, "unpack_hook")]
    before = _references(pairs)
    if pairs:
        _pop()
    after = _references(pairs)
    matches = {
        (id(pair[0]), id(pair[1])): pair
        for pair, then, now in zip(pairs, before, after, strict=True)
        if then[0] - now[0] == then[1] - now[1] == (2 if pair[0] is pair[1] else 1)
    }
    if len(matches) != 1:
        raise UnsupportedTorch("it does not tell which saved-tensor hooks are on; enter torchsan's block before theirs")
    [pair] = matches.values()
    _push(*pair)
    return pair


def _references(pairs: list[Functions]) -> list[tuple[int, int]]:
    return [(sys.getrefcount(pair[0]), sys.getrefcount(pair[1])) for pair in pairs]
