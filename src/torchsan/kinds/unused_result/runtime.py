"""Notes each dropped call, and reports it when the program reads the unchanged tensor."""

from __future__ import annotations

import ast
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from torchsan.checks.base import Check, Reporter, related
from torchsan.checks.calls import only_takes_the_shape
from torchsan.kinds.unused_result import KIND
from torchsan.kinds.unused_result.cures import READ, DroppedCall, help_for, help_for_hint, picks_elements
from torchsan.kinds.unused_result.intent import is_only_measured_later, may_be_meant, next_use
from torchsan.kinds.unused_result.operations import FOREACH, LOOK_IN_PLACE, MAY_CHANGE_NOTHING, REPORTED, WITH_NAMESAKE
from torchsan.operators import Result, operator
from torchsan.operators.families import FILLS
from torchsan.syntax.nodes import (
    ancestors,
    callee_of,
    chain_end,
    is_within,
    keyword_of,
    module_of,
    parent_of,
    same,
    statement_of,
)
from torchsan.syntax.operands import is_method_call, operands_of
from torchsan.syntax.purposes import Purpose, purpose_of
from torchsan.syntax.running import node_of
from torchsan.trace import bus, situations, torch_frames
from torchsan.trace.context import is_in_module_call
from torchsan.trace.events import Call, Step, tensors_in
from torchsan.trace.listeners import AT_FIRST, FIRST_CALLS, Interest
from torchsan.trace.private import root_of
from torchsan.trace.sites import CallSite, Instruction, frames, next_operation
from torchsan.trace.storage_records import StorageRecord, existing_record, record_of, sparse_parts_of
from torchsan.trace.variables import variables_of

_MAY_DROP = frozenset({"POP_TOP", "LOAD_ATTR", "LOAD_METHOD", "LIST_APPEND"})


class _Dropped(NamedTuple):
    """A dropped call that waits for a read of its tensor."""

    call: DroppedCall
    site: CallSite
    is_in_forward: bool


class UnusedResult(Check):
    """Asks the bytecode, and then the source, whether the result of a call is dropped."""

    kind = KIND
    after_call_names = REPORTED

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(reporter)
        self._judged: dict[ast.AST, tuple[DroppedCall, bool]] = {}
        """The last answer of `may_be_meant` for each call, which may repeat its finding millions of times."""

    def interest_in(self, name: str, site: CallSite) -> Interest | None:
        is_users = site.library is None or torch_frames.is_in_activation_or_dropout(site)
        if not is_users or _dropped(site.instruction) is None:
            return None
        return Interest(FIRST_CALLS, situations.COPY) if name in MAY_CHANGE_NOTHING else AT_FIRST

    def after_call(self, call: Call) -> None:
        site = call.site
        node = _dropped(site.instruction)
        if node is None or call.target is not None:
            return
        tensor = next(tensors_in(call.receiver), None)  # of a list, the first stands for all
        if tensor is None or not _has_effect(call, tensor, node):
            return
        dropped = _Dropped(_described(call, tensor, node), site, is_in_module_call(frames()))
        operand = dropped.call.operand
        if call.name in LOOK_IN_PLACE and root_of(tensor) is tensor and picks_elements(operand):
            self._report(dropped, None)  # the tensor is a copy too, so no read of it will come
        elif (record := record_of(tensor)) is not None:
            record.listener_state.setdefault(self, {})[site.instruction] = dropped
            self.subscribe_to_reads(record)
            if not dropped.call.fits and is_only_measured_later(dropped.call):
                self._report(dropped, None, is_unsure=True)  # such a use is no event
        elif sparse_parts_of(tensor) and isinstance(operand, ast.Name) and next_use(operand, node):
            self._report(dropped, None)  # it has no storage whose reads could be seen

    def on_read(self, call: Call, tensor: Tensor, record: StorageRecord) -> None:
        if only_takes_the_shape(call) or call.name in ("data", "grad"):
            return
        if call.site.instruction in record.listener_state[self]:
            return
        if call.target is None and call.name in REPORTED and _dropped(call.site.instruction) is not None:
            return
        for dropped in self._take_waiting(record):
            is_same_operation = call.name == dropped.call.operation
            is_overwritten = call.name in FILLS and dropped.call.operation != "clone"
            if not is_overwritten and not (is_same_operation and _is_made_again(dropped, call.site)):
                self._report(
                    dropped, call.site, is_unsure=is_same_operation and call.site.code is not dropped.site.code
                )

    def after_step(self, step: Step) -> None:
        if bus.records_with_read_listeners:
            for tensor in (each for weight in step.updated for each in (weight, weight.grad)):
                record = existing_record(tensor) if tensor is not None else None
                if record is not None and self in record.read_listeners:
                    for dropped in self._take_waiting(record):
                        self._report(dropped, step.site)

    def _may_be_meant(self, call: DroppedCall) -> bool:
        if (last := self._judged.get(call.node)) is None or last[0] != call:
            last = self._judged[call.node] = call, may_be_meant(call)
        return last[1]

    def _take_waiting(self, record: StorageRecord) -> list[_Dropped]:
        self.unsubscribe_from_reads(record)
        return list(record.listener_state.pop(self).values())

    def _report(self, dropped: _Dropped, read_at: CallSite | None, *, is_unsure: bool = False) -> None:
        call, site, is_in_forward = dropped
        is_hint = is_unsure or self._may_be_meant(call)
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


def _described(call: Call, tensor: Tensor, node: ast.AST) -> DroppedCall:
    result = call.result[0] if call.name in FOREACH else call.result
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
    variables = frame.f_globals | variables_of(frame)
    if isinstance(node.left, ast.Name):
        return not isinstance(variables.get(node.left.id), Tensor)
    return isinstance(node.right, ast.Name) and variables.get(node.right.id) is call.receiver


def _type_of(tensor: Tensor) -> tuple[object, ...]:
    return tensor.shape, tensor.dtype, tensor.device


def _has_effect(call: Call, receiver: Tensor, node: ast.AST) -> bool:
    """Whether keeping the result of this dropped call would have made a difference."""
    result = call.result
    if result is receiver:
        return False
    if call.site.library is not None:
        return torch_frames.is_module_called_directly(call.site)
    is_called_by_name = f"_{call.name}".endswith(f"_{callee_of(node)}")  # `linalg.inv` runs as `linalg_inv`
    if not call.site.is_direct or not (isinstance(node, ast.BinOp) or is_called_by_name):
        return False
    if chain_end(node) is not node:  # as in `x.mul(2).add_(1)`; a view would pass the later write on
        is_new = isinstance(result, Tensor) and record_of(result) is not record_of(receiver)
        return is_new and call.name in WITH_NAMESAKE
    if call.name == "detach":
        return receiver.requires_grad
    is_plain_view = call.name not in WITH_NAMESAKE and operator(call.name).result is Result.VIEW
    if call.name not in MAY_CHANGE_NOTHING and not (is_plain_view and isinstance(result, Tensor)):
        return True
    if not isinstance(result, Tensor) or receiver.is_nested or (result.is_cpu and not receiver.is_cpu):
        return False  # a move to the CPU is also a way to wait for the device
    if "memory_format" in call.kwargs or "copy" in call.kwargs or _type_of(result) != _type_of(receiver):
        return True
    return is_plain_view and _steps_of(result) != _steps_of(receiver)  # as where a square matrix is permuted


def _steps_of(tensor: Tensor) -> list[int]:
    """The strides that matter."""
    strides = tensor.stride() if tensor.layout is torch.strided else ()
    return [stride for size, stride in zip(tensor.shape, strides, strict=False) if size > 1]


def _is_made_again(dropped: _Dropped, kept: CallSite) -> bool:
    """Whether a later call of the same operation is the same call, now made for its result."""
    first, second = dropped.call.node, node_of(kept)
    if second is None:
        return True
    if dropped.site.code is kept.code:
        return same(first, second)
    return _options_of(first) == _options_of(second)  # another function has another name for the tensor


def _options_of(call: ast.AST) -> list[str]:
    return [ast.unparse(each) for each in (*operands_of(call)[1:], *getattr(call, "keywords", ()))]


@lru_cache(maxsize=2**16)
def _dropped(instruction: Instruction) -> ast.AST | None:
    """The call, if its result is dropped and it is not run for a time or an error. The bytecode is asked first."""
    if next_operation(instruction) not in _MAY_DROP:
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
