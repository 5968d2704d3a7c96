"""Notes each dropped call, and reports it when the program reads the unchanged tensor."""

from __future__ import annotations

import ast
import dis
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from torchsan.checks.base import Check, related
from torchsan.checks.calls import only_takes_the_shape
from torchsan.kinds.unused_result import KIND
from torchsan.kinds.unused_result.cures import READ, DroppedCall, help_for, help_for_hint, picks_elements
from torchsan.kinds.unused_result.operations import MAY_CHANGE_NOTHING, REPORTED, WITH_NAMESAKE
from torchsan.operators.families import FILLS
from torchsan.syntax.nodes import (
    ancestors,
    callee_of,
    chain_end,
    is_within,
    keyword_of,
    module_of,
    parent_of,
    statement_of,
)
from torchsan.syntax.operands import is_method_call
from torchsan.syntax.purposes import Purpose, purpose_of
from torchsan.syntax.running import node_of
from torchsan.trace import bus, torch_frames
from torchsan.trace.context import is_in_module_call
from torchsan.trace.events import Call, Step
from torchsan.trace.private import root_of
from torchsan.trace.sites import CallSite, Instruction, frames
from torchsan.trace.storage_records import StorageRecord, existing_record, record_of

_PASSED_OVER = {dis.opmap.get(name) for name in ("CACHE", "CALL", "EXTENDED_ARG")}
_MAY_DROP = {dis.opmap.get(name) for name in ("POP_TOP", "LOAD_ATTR", "LOAD_METHOD", "LIST_APPEND")}


class _Dropped(NamedTuple):
    """A dropped call that waits for a read of its tensor."""

    call: DroppedCall
    site: CallSite
    is_in_forward: bool


class UnusedResult(Check):
    """Asks the bytecode, and then the source, whether the result of a call is dropped."""

    kind = KIND
    after_call_names = REPORTED

    def after_call(self, call: Call) -> None:
        site = call.site
        if site.library is not None and not torch_frames.is_in_activation_or_dropout(site):
            return
        node = _dropped(site.instruction)
        if node is None or call.target is not None or not _has_effect(call, node):
            return
        dropped = _Dropped(_described(call, node), site, is_in_module_call(frames()))
        if root_of(call.receiver) is call.receiver and picks_elements(dropped.call.operand):
            self._report(dropped, None)  # the tensor is a copy too, so no read of it will come
        elif (record := record_of(call.receiver)) is not None:
            record.listener_state[self] = dropped
            self.subscribe_to_reads(record)

    def on_read(self, call: Call, tensor: Tensor, record: StorageRecord) -> None:
        dropped: _Dropped = record.listener_state[self]
        name, site = dropped.call.operation, dropped.site
        if call.site.instruction == site.instruction or only_takes_the_shape(call) or call.name in ("data", "grad"):
            return
        if call.target is None and _dropped(call.site.instruction) is not None and call.name in self.after_call_names:
            return
        self.unsubscribe_from_reads(record)
        if call.name not in FILLS and not (call.name == name and _was_warm_up(site, call.site)):
            self._report(dropped, call.site)

    def after_step(self, step: Step) -> None:
        if bus.records_with_read_listeners:
            for tensor in (each for weight in step.updated for each in (weight, weight.grad)):
                record = existing_record(tensor) if tensor is not None else None
                if record is not None and self in record.read_listeners:
                    self.unsubscribe_from_reads(record)
                    self._report(record.listener_state[self], step.site)

    def _report(self, dropped: _Dropped, read_at: CallSite | None) -> None:
        call, site, is_in_forward = dropped
        is_hint = purpose_of(call.node) is Purpose.UNCLEAR
        if self.counts_repeat(site, is_hint=is_hint):
            return
        self.found(
            CallSite(site.code, site.lasti),
            call.label,
            facts={**call.facts, "is_in_forward": is_in_forward},
            also=related("read", READ, read_at),
            help=help_for_hint(call) if is_hint else help_for(call),
            is_hint=is_hint,
        )


def _described(call: Call, node: ast.AST) -> DroppedCall:
    tensor, result = call.receiver, call.result
    is_leaf = root_of(tensor).is_leaf
    return DroppedCall(
        node,
        call.name,
        is_method=call.site.library is None and is_method_call(node),
        is_parameter=tensor.requires_grad and is_leaf and torch.is_grad_enabled(),
        is_leaf=tensor.requires_grad and is_leaf,
        has_graph=not is_leaf,
        fits=isinstance(result, Tensor) and not tensor.is_nested and _type_of(result) == _type_of(tensor),
        is_reflected=isinstance(node, ast.BinOp) and _is_reflected(call, node),
    )


def _is_reflected(call: Call, node: ast.BinOp) -> bool:
    """PyTorch gets `n * x` as `x * n`, so the variables must tell which it was."""
    if isinstance(call.argument(1, "other"), Tensor):
        return False
    frame = next(each for each in frames() if each.f_code is call.site.code)
    variables = frame.f_globals | dict(frame.f_locals)
    if isinstance(node.left, ast.Name):
        return not isinstance(variables.get(node.left.id), Tensor)
    return isinstance(node.right, ast.Name) and variables.get(node.right.id) is call.receiver


def _type_of(tensor: Tensor) -> tuple[object, ...]:
    return tensor.shape, tensor.dtype, tensor.device


def _has_effect(call: Call, node: ast.AST) -> bool:
    """Whether keeping the result of this dropped call would have made a difference."""
    receiver, result = call.receiver, call.result
    if not isinstance(receiver, Tensor) or result is receiver:
        return False
    if call.site.library is not None:
        return torch_frames.is_module_called_directly(call.site)
    if not call.site.is_direct or not (isinstance(node, ast.BinOp) or callee_of(node) == call.name):
        return False
    if chain_end(node) is not node:  # as in `x.mul(2).add_(1)`; a view would pass the later write on
        is_new = isinstance(result, Tensor) and record_of(result) is not record_of(receiver)
        return is_new and call.name in WITH_NAMESAKE
    if call.name == "detach":
        return receiver.requires_grad
    if call.name not in MAY_CHANGE_NOTHING:
        return True
    if not isinstance(result, Tensor) or receiver.is_nested or (result.is_cpu and not receiver.is_cpu):
        return False  # a move to the CPU is also a way to wait for the device
    return "memory_format" in call.kwargs or _type_of(result) != _type_of(receiver)


def _was_warm_up(dropped: CallSite, kept: CallSite) -> bool:
    """Whether a later call of the same operation may be the same call, now made for its result."""
    first, second = node_of(dropped), node_of(kept)
    return first is None or second is None or dropped.code is not kept.code or ast.dump(first) == ast.dump(second)


@lru_cache(maxsize=2**16)
def _dropped(instruction: Instruction) -> ast.AST | None:
    """The call, if its result is dropped and it is not run for a time or an error. The bytecode is asked first."""
    following = instruction.code.co_code[instruction.lasti + 2 :: 2]
    if next((code for code in following if code not in _PASSED_OVER), None) not in _MAY_DROP:
        return None
    node = node_of(instruction)
    if not isinstance(node, ast.Call | ast.BinOp):
        return None
    end, statement = chain_end(node), statement_of(node)
    if not isinstance(statement, ast.Expr) or end not in (statement.value, getattr(statement.value, "elt", None)):
        return None
    if statement is module_of(node).body[-1] or isinstance(parent_of(end), ast.GeneratorExp):  # a notebook shows it
        return None
    later = [each for each in ancestors(node) if isinstance(each, ast.Call) and is_within(each, end)]
    if end is not node and (end not in later or not all(map(_has_namesake, later))):
        return None
    return None if purpose_of(node) in (Purpose.TIME, Purpose.ERROR) else node


def _has_namesake(call: ast.Call) -> bool:
    return (callee_of(call) or "").removesuffix("_") in WITH_NAMESAKE and not keyword_of(call, "out")


CHECKS = [UnusedResult]
