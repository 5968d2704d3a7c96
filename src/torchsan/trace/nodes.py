"""Autograd nodes: one numbering for those of all threads, and the calls that made them.

PyTorch numbers each thread's nodes from 0, so the numbers of DataParallel's threads and of a device's backward thread
repeat those of the main one. Here the nodes of the thread that began to watch keep their order, far apart, and another
thread's nodes are given numbers in the gap where that thread stood at the time:

    home thread:      7                            8
    other threads:       run 3: 0 1    run 4: 0 1       (a backward pass begins a new run)

Such a number is kept in the node's `metadata`.
"""

from __future__ import annotations

import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from torch import Tensor

from torchsan.trace.events import Call, RunningCall, tensors_in
from torchsan.trace.private import grad_fn_of, is_custom, no_torch_function, sequence_number, sequence_number_of
from torchsan.trace.sites import CallSite

Node = Any

_NUMBER = "torchsan_number"
_RUN_BITS, _HOME_BITS = 48, 96

home = threading.get_ident()
"""The thread whose nodes need no entry in their metadata."""
backward_passes = 0
"""How many outermost backward passes have begun."""
_home_next = 0
_runs = itertools.count(1)
_history: deque[deque[tuple[int, int, str, CallSite]]] = deque([deque(maxlen=20_000)], maxlen=4)
"""The calls that made nodes, with the nodes' numbers, between each of the last few backward passes."""


class _ThreadState(threading.local):
    """How a thread other than the home thread numbers its nodes."""

    home_position: tuple[int, int] | None = None
    """The home thread's next number and the count of backward passes, when `base` was chosen."""
    base = 0
    """What this thread adds to PyTorch's numbers, for as long as `home_position` holds."""
    numbered_until = 0


_state = _ThreadState()


def nodes_of(roots: Iterable[Any]) -> list[Node]:
    """Where backward starts, for tensors or gradient edges."""
    return [node for root in roots if (node := root.grad_fn if isinstance(root, Tensor) else root.node) is not None]


def inputs_of(node: Node) -> list[Node]:
    return [each for each, _ in node.next_functions if each is not None]


def walk(roots: Iterable[Node], within: Callable[[Node], bool] | None = None) -> Iterator[Node]:
    """Each node once, nearest first. It goes neither to nor through a node that is not `within`."""
    queue = list(dict.fromkeys(roots))
    seen = set(queue)
    for node in queue:
        if within is None or within(node):
            yield node
            for each in inputs_of(node):
                if each not in seen:
                    seen.add(each)
                    queue.append(each)


def make_home() -> None:
    """From now on, this thread is the one that the others are numbered around."""
    global home
    if home != threading.get_ident():
        home = threading.get_ident()
        _history.clear()
        _history.append(deque(maxlen=20_000))
    publish_position()


def publish_position() -> None:
    """Let other threads know how far the home thread has come."""
    global _home_next
    if threading.get_ident() == home:
        _home_next = sequence_number()


def _new_run() -> int:
    return ((_home_next - 1) << _HOME_BITS) + (next(_runs) << _RUN_BITS)


def _base() -> int:
    if _state.home_position != (_home_next, backward_passes):
        _state.home_position, _state.base = (_home_next, backward_passes), _new_run()
    return _state.base


def node_number(node: Node) -> int:
    """Older nodes have lower numbers."""
    return node.metadata.get(_NUMBER) or sequence_number_of(node) << _HOME_BITS


def next_node_number() -> int:
    """The number that this thread's next node will get."""
    return sequence_number() << _HOME_BITS if threading.get_ident() == home else _base() + sequence_number()


def begin_backward(*, is_outermost: bool) -> int:
    """Gives a number above those of all nodes so far, and below those of all that are to come."""
    global backward_passes
    publish_position()
    if is_outermost:
        backward_passes += 1
        if _history[-1]:
            _history.append(deque(maxlen=_history[-1].maxlen))
    return _new_run()


def nodes_in(values: Any) -> set[Node]:
    """The nodes that made these tensors."""
    with no_torch_function():
        return {grad_fn_of(each) for each in tensors_in(values)} - {None}


def record_at_home(call: RunningCall, first: int, end: int) -> None:
    """This call has made the home thread's nodes with PyTorch's numbers from `first` to before `end`."""
    global _home_next
    _home_next = end
    _history[-1].append((first << _HOME_BITS, end << _HOME_BITS, call.name, call.site))


def record_elsewhere(call: Call, first: int, end: int, given: set[Node]) -> None:
    """The same for another thread. `given` are the nodes of the call's arguments, from before it."""
    base, since = _base(), _state.numbered_until

    def is_new(node: Node) -> bool:
        number = sequence_number_of(node)
        is_own = first <= number < end and node not in given
        # A custom Function makes its node outside any call.
        return (is_own or (since <= number < first and is_custom(node))) and _NUMBER not in node.metadata

    for node in list(walk(nodes_in((call.result, call.target)), is_new)):
        node.metadata[_NUMBER] = base + sequence_number_of(node)
    _state.numbered_until = end
    _history[-1].append((base + first, base + end, call.name, call.site))


def record_backward(results: Any, older: set[Node], name: str, site: CallSite) -> None:
    """Number the nodes that a backward with `create_graph` has made on the threads of its devices."""
    made = walk(nodes_in(results), lambda node: node not in older and bool(node.next_functions))
    new = sorted((node for node in made if _NUMBER not in node.metadata), key=sequence_number_of)
    base = _new_run()
    for at, node in enumerate(new):
        node.metadata[_NUMBER] = base + at
    _history[-1].append((base, base + len(new), name, site))


def maker_of(number: int) -> tuple[str, CallSite] | None:
    """The call that made the node with this number, if it is recent."""
    is_at_home = not number % (1 << _HOME_BITS)
    calls = (call for between_passes in reversed(list(_history)) for call in reversed(list(between_passes)))
    matches = (
        call for call in calls if call[0] <= number < call[1] and is_at_home != bool(call[0] % (1 << _HOME_BITS))
    )
    return next(((name, site) for _, _, name, site in matches), None)


def count_calls_like(number: int) -> int:
    """How often the call that made this node ran, at the same site, between the backward passes before and after it."""
    made = maker_of(number)
    for calls in map(list, list(_history)):
        if any(first <= number < end for first, end, _, _ in calls):
            return sum((name, site) == made for _, _, name, site in calls)
    return 0
