"""Finds the variables that keep the graphs of many steps, and measures those graphs."""

from __future__ import annotations

import weakref
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from functools import reduce
from operator import or_
from typing import Any

from torch import Tensor

from torchsan.checks.graphs import leaf_of, maker
from torchsan.checks.holders import Held, parts_of, tensors_held_by, tensors_in_nameless_lists, user_frames
from torchsan.kinds.retained_graph import FEWEST_STEPS
from torchsan.kinds.retained_graph.steps import LifeToken, StepWindow
from torchsan.kinds.retained_graph.stores import find_store, running_comprehension
from torchsan.trace.nodes import Node, inputs_of, node_number, walk
from torchsan.trace.private import HIDDEN_SAVE, grad_fn_of, packed_saves, was_freed
from torchsan.trace.sites import CallSite, Instruction
from torchsan.trace.storage_records import StorageRecord, is_weight, record_of
from torchsan.undo.save import Save

_FEWEST_STEPS_SEEN = 4
_LONGEST_WINDOW = 256
"""A deque that holds no more than so many items is taken to bound the memory."""
BYTES_PER_NODE = 512
"""An estimate, since PyTorch does not show the size of a node."""


class Retention:
    """A container or a tensor that keeps the graphs of several steps. This object holds neither it nor them."""

    def __init__(self, holder: Held, tensors: list[Held], window: StepWindow) -> None:
        heads = sorted(set(map(_head, tensors)), key=node_number)
        by_step = _nodes_by_step(heads, window)
        self.holder = holder.spelling()
        self.steps = len(by_step)
        self.first_node = min(map(node_number, by_step[min(by_step)]))
        self.is_chain = issubclass(type(holder.value), Tensor)
        """Whether one tensor links the steps, as a running sum does."""

        # The first step may have set things up, and the last may not have been stored whole.
        earlier, typical = (by_step[step] for step in sorted(by_step)[-3:-1])
        self.nodes_per_step = len(typical)
        self.saved_bytes = _size(_saved_by(typical) - _saved_by(earlier))
        saves = [each for node in typical for each in packed_saves(node)]
        self.hides_saves = any(each is HIDDEN_SAVE for each in saves)
        """Whether the graphs hold saved tensors that the bytes leave out."""
        self.has_only_nodes = not (self.saved_bytes or self.hides_saves or any(isinstance(s, Save) for s in saves))
        kept = {record_of(each.value) for each in tensors if _head(each) in typical}
        self.bytes_per_step = _size((_saved_by(typical) | kept) - _saved_by(earlier)) + len(typical) * BYTES_PER_NODE
        self.is_spent = any(map(was_freed, typical))
        """Whether backward has freed a part of the graphs, so that no other can run through them."""
        self.leaves = {id(leaf) for leaf in _leaves_of(typical)}

        self.made = _site_of(heads[-1])
        self.store = find_store(holder, self.made)
        if self.is_chain:
            self.parts = parts_of(holder, [holder])
        else:
            depth = len(holder.path())
            newest = max(tensors, key=lambda each: node_number(_head(each))).path()[depth]
            self.parts = parts_of(newest, [each for each in tensors if each.path()[depth] is newest])

        self.was_entered = False
        """Whether a later backward has come through the graphs, which were therefore needed."""
        self._tokens = [weakref.ref(LifeToken().attach(head)) for head in heads]
        for head in [] if self.is_spent else heads:
            head.register_prehook(self._note_entry)

    def _note_entry(self, gradients: object) -> None:
        self.was_entered = True

    @property
    def is_filled_directly(self) -> bool:
        """Whether a line is known that adds to it. If not, it may only have taken over another holder's graphs."""
        return self.store is not None and self.store.store.adds

    @property
    def is_iterate(self) -> bool:
        """Whether it has a graph only through its own earlier values, as after `x = x - rate * gradient`."""
        return self.is_chain and not self.leaves

    def is_released(self) -> bool:
        return sum(token() is not None for token in self._tokens) * 2 < len(self._tokens)

    def is_bounded(self) -> bool:
        """Whether the container drops old graphs as it takes new ones."""
        return not self.is_released() and any(token() is None for token in self._tokens)


def find_retentions(window: StepWindow) -> list[Retention]:
    """Search the variables of the running program."""
    found = _retentions_among(tensors_held_by(user_frames()), window)
    if not found and window.most_alive > FEWEST_STEPS and running_comprehension() is not None:
        # The list has no name until it is complete.
        return _retentions_among(tensors_in_nameless_lists(lambda each: _is_from(window, each)), window)
    return found


def _retentions_among(held: list[Held], window: StepWindow) -> list[Retention]:
    tensors = [each for each in held if _is_from(window, each.value)]
    spanning = _nodes_that_span_steps(map(_head, tensors), window)
    # A mean that is computed from a running sum, or a list of such, is cured with the sum.
    chains = _chains([each for each in tensors if _head(each) in spanning], spanning)
    containers = _containers([each for each in tensors if _head(each) not in spanning], window)
    return [Retention(holder, members, window) for holder, members in (*chains, *containers)]


def _head(tensor: Held) -> Node:
    return grad_fn_of(tensor.value)


def _is_from(window: StepWindow, tensor: Tensor) -> bool:
    """A tensor that retains its gradient is kept for that."""
    head = grad_fn_of(tensor)
    return head is not None and window.step_of(head) is not None and not tensor.retains_grad


def _walk(heads: Iterable[Node], window: StepWindow) -> Iterator[Node]:
    return walk(heads, lambda node: leaf_of(node) is None and window.step_of(node) is not None)


def _nodes_by_step(heads: Iterable[Node], window: StepWindow) -> dict[Any, set[Node]]:
    by_step = defaultdict(set)
    for node in _walk(heads, window):
        by_step[window.step_of(node)].add(node)
    return by_step


def _nodes_that_span_steps(heads: Iterable[Node], window: StepWindow) -> set[Node]:
    """The nodes that have those of many steps behind them."""
    behind: dict[Node, int] = {}  # with a bit for each step
    for node in sorted(_walk(heads, window), key=node_number):
        behind[node] = reduce(or_, (behind.get(each, 0) for each in inputs_of(node)), 1 << (window.step_of(node) or 0))
    return {node for node, steps in behind.items() if steps.bit_count() >= _FEWEST_STEPS_SEEN}


def _chains(tensors: list[Held], spanning: set[Node]) -> Iterator[tuple[Held, list[Held]]]:
    """The tensors that link the steps, by the line that made them. One that is computed from another is left out."""
    by_line: dict[Instruction | None, list[Held]] = defaultdict(list)
    heads: set[Node] = set()
    covered: set[Node] = set()
    for each in sorted(tensors, key=lambda each: (_is_listed(each), node_number(_head(each)), len(each.path()))):
        if _head(each) not in covered and heads.isdisjoint(graph := set(walk([_head(each)], spanning.__contains__))):
            covered |= graph
            heads.add(_head(each))
            site = _site_of(_head(each))
            by_line[site.instruction if site else None].append(each)
    for members in by_line.values():
        yield members[0], members


def _is_listed(tensor: Held) -> bool:
    """A list may hold the earlier values of a running sum, which is the one to name."""
    return any(issubclass(type(each.value), list | deque) for each in tensor.path())


def _containers(tensors: list[Held], window: StepWindow) -> Iterator[tuple[Held, list[Held]]]:
    """The innermost containers whose items come from many steps, each with its tensors."""
    inside: dict[int, tuple[Held, list[Held]]] = {}
    for tensor in tensors:
        for each in tensor.path():
            if each.how == "item" and each.owner is not None:
                inside.setdefault(id(each.owner), (each.owner, []))[1].append(tensor)
    taken: set[int] = set()
    for container, members in sorted(inside.values(), key=lambda each: -len(each[0].path())):
        members = [each for each in members if id(each) not in taken]
        if len({window.step_of(_head(each)) for each in members}) >= _FEWEST_STEPS_SEEN:
            taken.update(map(id, members))
            limit = container.value.maxlen if issubclass(type(container.value), deque) else None
            if limit is None or limit > _LONGEST_WINDOW:
                yield container, members


def _leaves_of(nodes: set[Node]) -> list[Tensor]:
    return [leaf for node in nodes for leaf in map(leaf_of, inputs_of(node)) if leaf is not None]


def _saved_by(nodes: set[Node]) -> set[StorageRecord | None]:
    """The storages that the nodes keep alive: those of their saved tensors and leaves."""
    saves = [each for node in nodes for each in packed_saves(node) if isinstance(each, Save)]
    records = {each.record for each in saves if each.tensor is not None and not is_weight(each.tensor)}
    return records | set(map(record_of, _leaves_of(nodes)))


def _size(records: set[StorageRecord | None]) -> int:
    return sum(storage.nbytes() for record in records if record and (storage := record.storage()) is not None)


def _site_of(head: Node) -> CallSite | None:
    """The line that made the node. That of a custom Function is not recorded, so the nearest before it stands in."""
    return next((CallSite(site.code, site.lasti) for _, site in filter(None, map(maker, walk([head])))), None)
