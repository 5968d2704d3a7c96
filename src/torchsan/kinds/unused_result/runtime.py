"""A call that looks as if it changed its tensor made a new one, which was dropped."""

from __future__ import annotations

import ast
import dis
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import Parameter

from torchsan.checks.base import Check, related
from torchsan.checks.calls import only_takes_the_shape
from torchsan.kinds.unused_result import KIND
from torchsan.operators import plain_name
from torchsan.operators.families import CONVERSIONS, FILLS, RESHAPES
from torchsan.syntax.help import as_receiver, offer, quote
from torchsan.syntax.nodes import ancestors, callee_of, chain_end, is_within, module_of, parent_of, statement_of
from torchsan.syntax.operands import is_method_call, operands_of, written_by
from torchsan.syntax.purposes import is_run_for_its_own_sake
from torchsan.syntax.running import node_of
from torchsan.trace import bus, torch_frames
from torchsan.trace.events import Call, Step
from torchsan.trace.private import root_of
from torchsan.trace.sites import CallSite, Instruction
from torchsan.trace.storage_records import StorageRecord, existing_record, record_of

_RANDOM = {"bernoulli", "normal"}  # called to advance the generator
_TWINNED = frozenset(
    name
    for owner in (Tensor, torch.nn.functional, torch)
    for name in dir(owner)
    if name[0] != "_" and name not in _RANDOM and f"{name}_" in dir(owner)
) - {"requires_grad"}
_REWORKING = frozenset({"flip", "gelu", "log_softmax", "normalize", "pad", "roll", "silu", "softmax", "sort"})
_RETURNING = (CONVERSIONS | RESHAPES | {"permute", "view"}) - {"cpu", "contiguous", "type"}

_PASSED_OVER = {dis.opmap.get(name) for name in ("CACHE", "CALL", "EXTENDED_ARG")}
_MAY_DROP = {dis.opmap.get(name) for name in ("POP_TOP", "LOAD_ATTR", "LOAD_METHOD", "LIST_APPEND")}


class _Dropped(NamedTuple):
    name: str
    site: CallSite
    is_parameter: bool


class UnusedResult(Check):
    kind = KIND
    after_call_names = _TWINNED | _REWORKING | _RETURNING

    def after_call(self, call: Call) -> None:
        site = call.site
        if site.library is not None and not torch_frames.is_in_activation_or_dropout(site):
            return
        node = _dropped(site.instruction)
        if node is None or call.target is not None or not _has_effect(call, node):
            return
        if root_of(call.receiver) is call.receiver and _picks_elements(next(iter(operands_of(node)), None)):
            self._report(
                _Dropped(call.name, site, False), None
            )  # the receiver is a copy too, so no read of it will come
        elif (record := record_of(call.receiver)) is not None:
            record.listener_state[self] = _Dropped(call.name, site, isinstance(call.receiver, Parameter))
            self.subscribe_to_reads(record)

    def on_read(self, call: Call, tensor: Tensor, record: StorageRecord) -> None:
        name, site, _ = dropped = record.listener_state[self]
        if call.site.instruction == site.instruction or only_takes_the_shape(call) or call.name in ("data", "grad"):
            return
        if call.target is None and _dropped(call.site.instruction) is not None and call.name in self.after_call_names:
            return
        self.unsubscribe_from_reads(record)
        if call.name not in FILLS and not (call.name == name and _was_rehearsal(site, call.site)):
            self._report(dropped, call.site)

    def after_step(self, step: Step) -> None:
        if bus.records_with_read_listeners:
            for tensor in (each for weight in step.updated for each in (weight, weight.grad)):
                record = existing_record(tensor) if tensor is not None else None
                if record is not None and self in record.read_listeners:
                    self.unsubscribe_from_reads(record)
                    self._report(record.listener_state[self], step.site)

    def _report(self, dropped: _Dropped, read_at: CallSite | None) -> None:
        name, site, is_parameter = dropped
        if not self.counts_repeat(site):
            self.found(
                CallSite(site.code, site.lasti),
                "this changes nothing",
                message=f"`{name}` returns a new tensor, and this line drops it",
                also=related("read", "the unchanged tensor is used here", read_at),
                help=_help(name, site, is_parameter),
                facts={"operation": name},
            )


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
        return call.name in _TWINNED and isinstance(result, Tensor) and record_of(result) is not record_of(receiver)
    if call.name == "detach":
        return receiver.requires_grad
    if call.name not in _RETURNING:
        return True
    if not isinstance(result, Tensor) or receiver.is_nested or (result.is_cpu and not receiver.is_cpu):
        return False  # a move to the CPU is also a way to wait for the device
    return (result.shape, result.dtype, result.device) != (receiver.shape, receiver.dtype, receiver.device)


def _picks_elements(receiver: ast.expr | None) -> bool:
    """Whether the brackets surely index a tensor, and not a list of tensors."""
    if not isinstance(receiver, ast.Subscript):
        return False
    parts = receiver.slice.elts if isinstance(receiver.slice, ast.Tuple) else [receiver.slice]
    is_sliced = len(parts) > 1 and any(isinstance(each, ast.Slice) for each in parts)
    return is_sliced or any(isinstance(each, ast.List | ast.Compare) for each in parts)


def _was_rehearsal(dropped: CallSite, kept: CallSite) -> bool:
    """Whether a later call of the same operation may be the same call, this time in earnest."""
    first, second = node_of(dropped), node_of(kept)
    return first is None or second is None or dropped.code is not kept.code or ast.dump(first) == ast.dump(second)


@lru_cache(maxsize=2**16)
def _dropped(instruction: Instruction) -> ast.AST | None:
    """The call, if its result is dropped and it is not run for its own sake. The bytecode is asked first."""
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
    if end is not node and (end not in later or not all(map(_only_reworks, later))):
        return None
    return None if is_run_for_its_own_sake(node) else node


def _only_reworks(call: ast.Call) -> bool:
    return (callee_of(call) or "").removesuffix("_") in _TWINNED and "out" not in (each.arg for each in call.keywords)


def _help(name: str, site: CallSite, is_parameter: bool) -> list[str]:
    node = node_of(site)
    assert node is not None
    operands = node.args if site.library is not None and isinstance(node, ast.Call) else operands_of(node)
    if not operands:
        return ["keep the result"]
    receiver, end = operands[0], chain_end(node)
    is_variable = isinstance(receiver, ast.Name | ast.Attribute | ast.Subscript) and not is_parameter
    keep = offer("keep the result", f"{quote(receiver)} = {quote(end)}" if is_variable else None)
    if not isinstance(node, ast.Call) or site.library is not None or not hasattr(Tensor, f"{plain_name(name)}_"):
        return [keep]
    if isinstance(receiver, ast.Subscript):  # in place would reach the original only through a view
        return [keep]
    arguments = ", ".join(quote(each) for each in (*node.args[not is_method_call(node) :], *node.keywords))
    rest = quote(end).removeprefix(quote(node))
    is_enough = end is node or all(written_by(each) for each in ancestors(node) if isinstance(each, ast.Call))
    in_place = f"{as_receiver(receiver)}.{name}_({arguments}){rest}" if is_enough else None
    change = offer("change the tensor itself" if in_place else "give each call its underscore", in_place)
    if is_parameter:
        return [offer("change the parameter itself, under `torch.no_grad()`", in_place)]
    # Assigning to a loop's variable would change only the name.
    loops = [each for each in ancestors(node) if isinstance(each, ast.For | ast.ListComp)]
    targets = [part.target for each in loops for part in getattr(each, "generators", [each])]
    names = {each.id for target in targets for each in ast.walk(target) if isinstance(each, ast.Name)}
    is_lent = getattr(receiver, "id", None) in names or isinstance(parent_of(end), ast.ListComp)
    return [change] if is_lent or not is_variable else [keep, f"or {change}"]


CHECKS = [UnusedResult]
