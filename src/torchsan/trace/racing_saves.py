"""Repeats a call that failed only because another thread wrote to a tensor while our hook was saving it.

PyTorch reads a tensor's version before and after a pack hook, and raises if it has moved. It reads the first before
it takes the GIL, so no lock of ours can keep a writer out. Without hooks, that forward pass would not have raised.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from torchsan.trace import faults, hooks
from torchsan.trace.events import tensors_in
from torchsan.trace.introspection import tree_map_only
from torchsan.trace.private import no_torch_function, root_of, sequence_number, sequence_number_of, version_of

_TEXT = "pack hook is modifying its input in place"
_MOST_ATTEMPTS = 100


@faults.contained
def may_repeat(error: BaseException, written: Any = None, first_node: int = 0) -> bool:
    """Whether it is that error, and the program has no hooks of its own that would have raised it too.

    An in-place call saves its result after it has written it and given it a node. A second call would write twice.
    """
    if not isinstance(error, RuntimeError) or _TEXT not in str(error):
        return False
    with no_torch_function():
        nodes = [root_of(each).grad_fn for each in tensors_in(written)]
    if any(node is not None and first_node <= sequence_number_of(node) < sequence_number() for node in nodes):
        return False
    ours = hooks.top()
    return isinstance(ours, hooks.Hooks) and ours.inner is None


def call_again(function: Callable[..., Any], args: Any, kwargs: dict[str, Any], written: Any = None) -> Any:
    """An argument that is written during another attempt too is replaced by a copy, so no writer can starve the call.

    `written` is what the call itself writes to, which must stay the program's own tensor.
    """
    own = {id(each) for each in tensors_in(written)}
    for _ in range(_MOST_ATTEMPTS):
        with no_torch_function():
            versions = {id(each): version_of(each) for each in tensors_in((args, kwargs)) if id(each) not in own}
        first_node = sequence_number()
        try:
            return function(*args, **kwargs)
        except RuntimeError as error:
            if not may_repeat(error, written, first_node):
                raise
        with no_torch_function():
            args, kwargs = tree_map_only(Tensor, partial(_copy_if_moved, versions), (args, kwargs))
    return function(*args, **kwargs)


def _copy_if_moved(versions: dict[int, int], tensor: Tensor) -> Tensor:
    return tensor.clone() if id(tensor) in versions and version_of(tensor) != versions[id(tensor)] else tensor
