"""Follows each copy of a computed tensor into the loss, and waits to see if its original gets a gradient."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from torchsan.checks.base import Check, Reporter, related
from torchsan.checks.calls import only_takes_the_shape
from torchsan.checks.graphs import leaf_of
from torchsan.kinds.detached_copy import BACKWARD, KIND, ORIGINAL, Facts
from torchsan.kinds.detached_copy.copies import TO_PYTHON
from torchsan.kinds.detached_copy.cures import Join, cures, help_for
from torchsan.kinds.detached_copy.evidence import CopyCall, Evidence, Original
from torchsan.operators import plain_name
from torchsan.operators.families import CONVERSIONS, RESHAPES
from torchsan.syntax.code import code_of
from torchsan.syntax.nodes import ancestors, callee_of, keyword_of, statement_of
from torchsan.syntax.running import node_of
from torchsan.trace import torch_frames
from torchsan.trace.events import Backward, Call, Step, tensors_in
from torchsan.trace.listeners import AT_FIRST, EVERY_TIME, Interest
from torchsan.trace.nodes import next_node_number, node_number, nodes_of, walk
from torchsan.trace.private import grad_fn_of, root_of
from torchsan.trace.sites import CallSite, Instruction
from torchsan.trace.storage_records import StorageRecord, existing_record, record_of

_BACKWARD_PASSES = 8
"""A line is judged on its first few backward passes, since looking means walking their graphs."""
_LONGEST_WAIT = 1024
"""How many backward passes may come before the optimizer's step."""
_MOST_WALKS = 256
_MOST_COPIES = 64
_MOST_ITEMS = 16
_PASSES_VALUES_ON = CONVERSIONS | RESHAPES | {"__deepcopy__", "clone", "data", "detach", "type"}
_CONSTRUCTORS = frozenset({"tensor", "as_tensor", "new_tensor", "Tensor", "Variable", "Parameter"})
_OVERWRITES = frozenset({"data=", "copy_", "__setitem__", "add_", "mul_", "__iadd__", "__imul__"})
"""The writes by which programs put computed values into a parameter. Steps of an optimizer use others too."""
_OF_A_PARAMETER = object()


class DetachedCopy(Check):
    """Reports a line whose copies feed a loss, if what their originals were computed from is not trained."""

    kind = KIND
    after_call_names = TO_PYTHON | _CONSTRUCTORS | _OVERWRITES | _PASSES_VALUES_ON | {"grad"}

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(reporter)
        self._open: dict[Instruction, Evidence] = {}
        self._waiting: dict[Instruction, Evidence] = {}
        """Their graphs have been walked enough. The step of the optimizer that holds their weights will tell."""
        self._budget: dict[Instruction, tuple[int, int]] = {}
        """For each line, the backward pass after which it first ran, and how many graphs it has had walked."""
        self._judged: set[Instruction] = set()
        self._given_originals: set[Instruction] = set()
        """The lines that have been given a computed tensor, or its values."""
        self._outside_pytorch: tuple[ast.AST | None, list[Original]] = None, []
        """A constructor whose arguments are being evaluated, and the tensors that have become numbers there."""
        self._backward_passes = 0
        self._has_optimizer = False

    # Copies

    def interest_in(self, name: str, site: CallSite) -> Interest | None:
        if name == "grad":
            return EVERY_TIME if site.is_direct else None
        may_copy = site.is_direct or name in ("__deepcopy__", "copy_") or torch_frames.is_in_vector_to_parameters(site)
        return AT_FIRST if may_copy else None

    def after_call(self, call: Call) -> None:
        name, site = call.name, call.site
        if name == "grad":
            if self._open and call.result is None:
                self._gradient_is_missing(call.receiver)
            return
        if site.instruction in self._judged:
            return
        if self._open and site.instruction in self._given_originals:
            self.keep_listening()  # a rollout without gradients may come between two passes
        if name in _CONSTRUCTORS or name in _OVERWRITES:
            self._copied(call)
        elif name in TO_PYTHON:
            self._left_pytorch(call)
        else:
            self._passed_on(call)

    def _passed_on(self, call: Call) -> None:
        source, result = call.receiver, call.result
        if not isinstance(source, Tensor) or not isinstance(result, Tensor) or result.requires_grad:
            return
        is_handle = isinstance(source, Parameter) and call.name in ("data", "detach")
        tag = _OF_A_PARAMETER if is_handle else self._original_of(source, call.site)
        if tag is not None and (record := record_of(result)) is not None:
            if record.listener_state.get(self) is None and is_handle:
                self.keep_listening()  # a loop over a model's parameters
            record.listener_state[self] = tag

    def _left_pytorch(self, call: Call) -> None:
        """As in `torch.tensor(loss.item(), requires_grad=True)`."""
        wrapper = _new_leaf_around(call.site.instruction) if call.site.is_direct else None
        if wrapper is None:
            if call.site.library is None:
                self._judged.add(call.site.instruction)
        elif original := self._original_of(call.receiver, call.site):
            earlier = self._outside_pytorch[1] if self._outside_pytorch[0] is wrapper else []
            self._outside_pytorch = wrapper, [*earlier, original][-_MOST_ITEMS:]

    def _original_of(self, tensor: Tensor, site: CallSite, *, or_leaf: bool = False) -> Original | None:
        if grad_fn_of(tensor) is None and not (or_leaf and tensor.requires_grad):
            record = existing_record(tensor)
            tag = record.listener_state.get(self) if record else None
            if not isinstance(tag, Original):
                return None
            self._note_original_at(site)
            return tag
        since, walks = self._budget.get(site.instruction, (self._backward_passes, 0))
        if walks >= _MOST_WALKS or self._backward_passes - since > _BACKWARD_PASSES:
            self._judged.add(site.instruction)
            return None
        self._budget[site.instruction] = since, walks + 1
        self._note_original_at(site)
        return Original.of(tensor, site)

    def _note_original_at(self, site: CallSite) -> None:
        self._given_originals.add(site.instruction)
        self.keep_listening()

    def _copied(self, call: Call) -> None:
        name, site = call.name, call.site
        if name in _OVERWRITES:
            copy, given = call.receiver, call.args[-1] if call.args else None
            if not isinstance(given, Tensor) or (name != "data=" and not self._replaces_parameter(copy)):
                return
        else:
            copy, given = call.result, call.argument(1 if name == "new_tensor" else 0, "data")
            if grad_fn_of(copy) is not None or copy is given:
                return
        is_parameter = isinstance(copy, Parameter) or (name in _OVERWRITES and (name != "data=" or copy.requires_grad))
        takes_detached = copy.requires_grad or (is_parameter and name != "Parameter")
        sources = (
            each for each in _items_of(given) if isinstance(each, Tensor) and (takes_detached or each.requires_grad)
        )
        found = (
            self._original_of(each, site, or_leaf=each is not given or name == "tensor")
            for each in itertools.islice(sources, _MOST_ITEMS)
        )
        originals = [each for each in found if each is not None]
        if self._outside_pytorch[1]:
            originals += self._outside_pytorch[1] if self._outside_pytorch[0] is node_of(site) else []
            self._outside_pytorch = None, []
        record = record_of(copy) if originals else None
        if record is None:
            return
        if site.instruction not in self._open:
            self._open[site.instruction] = Evidence(_described(call, copy, given, originals[0], is_parameter))
        evidence = self._open[site.instruction]
        for original in originals:
            evidence.add_original(original)
        if evidence.call.is_list:
            evidence.listed_nodes = {each.node_number for each in originals if each.node_number is not None}
        evidence.mark_reached({record})
        self._follow(evidence, record)

    def _replaces_parameter(self, target: Tensor) -> bool:
        if isinstance(root_of(target), Parameter):
            return not torch.is_grad_enabled()
        record = existing_record(target)
        return record is not None and record.listener_state.get(self) is _OF_A_PARAMETER

    # Their way into a loss

    def _follow(self, evidence: Evidence, record: StorageRecord | None) -> None:
        if record is not None and len(evidence.copies) < _MOST_COPIES:
            evidence.copies.add(record)
            self.subscribe_to_reads(record)

    def on_read(self, call: Call, tensor: Tensor, record: StorageRecord) -> None:
        watching = [each for each in self._open.values() if record in each.copies]
        if not watching:
            self.unsubscribe_from_reads(record)
        if only_takes_the_shape(call) or call.name in ("detach", "data", "grad") or grad_fn_of(tensor) is not None:
            return
        result = next(tensors_in(call.result if call.target is None else call.target), None)
        if result is None:
            return
        number = None
        if call.target is None and grad_fn_of(result) is not None:
            number = node_number(grad_fn_of(result))
        elif call.target is not None and torch.is_grad_enabled() and any(each.requires_grad for each in call.tensors()):
            number = next_node_number()
        for evidence in watching:
            if number is None:
                self._follow(evidence, record_of(result))
            else:
                evidence.entry_nodes[number] = plain_name(call.name) in ("add", "sub") and result.numel() == 1

    def before_backward(self, backward: Backward) -> None:
        if backward.is_outermost:
            self._backward_passes += 1
        if not self._open:
            return
        roots = nodes_of(backward.roots)
        nodes = list(walk(roots))
        numbers = set(map(node_number, nodes))
        starts = [existing_record(root) for root in backward.roots if isinstance(root, Tensor) and root.is_leaf]
        reached = {record for leaf in map(leaf_of, nodes) if leaf is not None and (record := record_of(leaf))}
        for instruction, evidence in list(self._open.items()):
            if evidence.is_cleared_by(numbers):
                self._close(instruction)
                continue
            evidence.mark_reached(reached)
            entries = numbers & evidence.entry_nodes.keys()
            if entries or any(start in evidence.copies for start in starts):
                evidence.add_use(backward.site, roots, entries)
            if backward.is_outermost:
                evidence.age += 1
            if evidence.age > _BACKWARD_PASSES:
                self._close(instruction)
                if evidence.uses >= 2:
                    self._waiting[instruction] = evidence

    # The verdict

    def _gradient_is_missing(self, leaf: Tensor) -> None:
        record = existing_record(leaf)
        for evidence in self._open.values():
            if record is not None and record in evidence.unreached:
                evidence.gradient_asked_in.add(self._backward_passes)

    def after_step(self, step: Step) -> None:
        self._has_optimizer = True
        if not self._open and not self._waiting:
            return
        idle, updated = ({each for each in map(existing_record, some) if each} for some in (step.idle, step.updated))
        for evidence in (*self._open.values(), *self._waiting.values()):
            evidence.mark_reached(updated)
            evidence.is_in_optimizer |= any(each in idle for each in evidence.unreached)
        self._judge(is_final=False)
        self._waiting = {
            instruction: each for instruction, each in self._waiting.items() if self._backward_passes < _LONGEST_WAIT
        }

    def flush(self, *, is_final: bool) -> None:
        self._judge(is_final=is_final)

    def _judge(self, *, is_final: bool) -> None:
        for instruction, evidence in (self._open | self._waiting).items():
            untrained = evidence.count_untrained(has_optimizer=self._has_optimizer, is_final=is_final)
            if evidence.uses >= 2 and (untrained or evidence.is_constant_term):
                self._close(instruction)
                self._report(evidence, untrained)

    def _close(self, instruction: Instruction) -> None:
        self._judged.add(instruction)
        self._open.pop(instruction, None)
        self._waiting.pop(instruction, None)

    def _report(self, evidence: Evidence, untrained: int) -> None:
        call, effect = evidence.call, "it was only a constant term of the loss"
        if untrained:
            effect = f"{'1 parameter' if untrained == 1 else f'{untrained} parameters'} behind it got no gradient"
        node, made_at, cut = node_of(call.site), call.original.made_at, node_of(call.original.cut_at)
        if made_at is not None and node_of(made_at) is node:
            made_at = None
        rewrites = []
        if node and cut and statement_of(cut) is statement_of(node) and call.is_replaceable:
            rewrites = list(cures(code_of(node), node, call.join))
        self.found(
            call.site,
            f"in {evidence.uses} backward passes, {effect}",
            also=related("created", ORIGINAL, made_at) + related("needed", BACKWARD, evidence.used_at),
            help=help_for(node, rewrites, is_parameter=call.is_parameter, is_list=call.is_list),
            facts=Facts(operation=call.operation),
        )


@lru_cache(maxsize=1024)
def _new_leaf_around(instruction: Instruction) -> ast.AST | None:
    """The call with `requires_grad=True` in whose arguments this one stands."""
    node = node_of(instruction)
    calls = (each for each in (ancestors(node) if node else ()) if callee_of(each) in _CONSTRUCTORS)
    return next((each for each in calls if getattr(keyword_of(each, "requires_grad"), "value", None) is True), None)


def _items_of(data: Any, depth: int = 3) -> Iterator[Any]:
    """The first items of nested lists, since a list of plain numbers can be long. Anything else is its own item."""
    if isinstance(data, list | tuple) and depth:
        for each in data[:_MOST_ITEMS]:
            yield from _items_of(each, depth - 1)
    else:
        yield data


def _described(call: Call, copy: Tensor, given: Any, original: Original, is_parameter: bool) -> CopyCall:
    is_list = isinstance(given, list | tuple)
    join = _join_for(given, node_of(call.site)) if is_list else None
    is_broadcast = isinstance(given, Tensor) and given.shape != copy.shape
    is_replaceable = join is not None if is_list else not is_broadcast
    return CopyCall(call.site, call.name, original, is_parameter, is_list, join, is_replaceable)


def _join_for(given: Any, node: Any) -> Join | None:
    """`torch.tensor` takes any tensor of one element as a number. `stack` and `cat` need tensors of one shape."""
    items = list(_items_of(given))
    shapes = {each.shape for each in items if isinstance(each, Tensor)}
    written = node.args[0] if getattr(node, "args", None) else None
    if isinstance(written, ast.List | ast.Tuple):
        rows = [each for each in ast.walk(written) if isinstance(each, ast.List | ast.Tuple)]
        entries = [getattr(each, "operand", each) for row in rows for each in row.elts]
        literals = sum(isinstance(each, ast.Constant) for each in entries)
    elif any(isinstance(each, list | tuple) for each in given):
        return None
    else:
        literals = 0
    if sum(not isinstance(each, Tensor) for each in items) != literals:
        return None
    if shapes == {()}:
        return "stack"
    return "cat" if shapes == {(1,)} else None


CHECKS = [DetachedCopy]
