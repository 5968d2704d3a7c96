"""A result was rewrapped without its graph, so what made it is never trained."""

from __future__ import annotations

import ast
import itertools
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import Parameter

from torchsan.checks.base import Check, Reporter, related
from torchsan.checks.calls import only_takes_the_shape
from torchsan.checks.graphs import leaf_of
from torchsan.kinds.detached_copy import KIND
from torchsan.kinds.detached_copy.origins import Origin, tensors_listed
from torchsan.kinds.detached_copy.suspects import Suspect
from torchsan.operators import plain_name
from torchsan.operators.families import CONVERSIONS, RESHAPES
from torchsan.syntax.help import offer, quote
from torchsan.syntax.nodes import ancestors, callee_of, keyword_of
from torchsan.syntax.running import node_of
from torchsan.trace import torch_frames
from torchsan.trace.events import Backward, Call, Step, tensors_in
from torchsan.trace.nodes import next_node_number, node_number, nodes_of, walk
from torchsan.trace.private import grad_fn_of, root_of
from torchsan.trace.sites import CallSite, Instruction
from torchsan.trace.storage_records import StorageRecord, existing_record, record_of

_ROUNDS = 8
"""A line is judged on its first few backward passes, since looking means walking their graphs."""
_WALKS = 256
_MOST_COPIES = 64
_COPIES = CONVERSIONS | RESHAPES | {"clone", "__deepcopy__", "detach", "data"}
_UNWRAPS = frozenset({"item", "numpy", "tolist"})
_CONSTRUCTORS = frozenset({"tensor", "as_tensor", "new_tensor", "Tensor", "Variable", "Parameter"})
_OVERWRITES = frozenset({"data=", "copy_", "__setitem__", "add_", "mul_", "__iadd__", "__imul__"})
_REWRAPS = _CONSTRUCTORS | _OVERWRITES
_OF_A_PARAMETER = object()


class DetachedCopy(Check):
    kind = KIND
    after_call_names = _COPIES | _UNWRAPS | _REWRAPS | {"grad"}

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(reporter)
        self._suspects: dict[Instruction, Suspect] = {}
        self._waiting: dict[Instruction, Suspect] = {}
        """Their graphs have been walked enough. The step of the optimizer that holds their weights will tell."""
        self._budget: dict[Instruction, tuple[int, int]] = {}
        self._judged: set[Instruction] = set()
        self._unwrapped: tuple[ast.AST | None, list[Origin]] = None, []
        self._round = 0
        self._has_optimizer = False

    # Copies

    def after_call(self, call: Call) -> None:
        name, site = call.name, call.site
        if name == "grad":
            if self._suspects and call.result is None and site.is_direct:
                self._missed(call.receiver)
        elif site.instruction in self._judged:
            return
        elif name in _REWRAPS:
            self._rewrapped(call)
        elif name in _UNWRAPS:
            self._unwrap(call)
        elif site.is_direct or name == "__deepcopy__" or torch_frames.is_in_vector_to_parameters(site):
            self._copied(call)

    def _copied(self, call: Call) -> None:
        source, result = call.receiver, call.result
        if not isinstance(source, Tensor) or not isinstance(result, Tensor) or result.requires_grad:
            return
        is_handle = isinstance(source, Parameter) and call.name in ("data", "detach")
        tag = _OF_A_PARAMETER if is_handle else self._origin(source, call.site)
        if tag is not None and (record := record_of(result)) is not None:
            record.listener_state[self] = tag

    def _unwrap(self, call: Call) -> None:
        """As in `torch.tensor(loss.item(), requires_grad=True)`."""
        wrapper = _new_leaf_around(call.site.instruction) if call.site.is_direct else None
        if wrapper is None:
            if call.site.library is None:
                self._judged.add(call.site.instruction)
        elif origin := self._origin(call.receiver, call.site):
            earlier = self._unwrapped[1] if self._unwrapped[0] is wrapper else []
            self._unwrapped = wrapper, [*earlier[-15:], origin]

    def _origin(self, tensor: Tensor, site: CallSite, *, or_leaf: bool = False) -> Origin | None:
        if grad_fn_of(tensor) is None and not (or_leaf and tensor.requires_grad):
            record = existing_record(tensor)
            tag = record.listener_state.get(self) if record else None
            return tag if isinstance(tag, Origin) else None
        since, walks = self._budget.get(site.instruction, (self._round, 0))
        if walks >= _WALKS or self._round - since > _ROUNDS:
            self._judged.add(site.instruction)
            return None
        self._budget[site.instruction] = since, walks + 1
        return Origin.of(tensor)

    def _rewrapped(self, call: Call) -> None:
        name, site = call.name, call.site
        if not site.is_direct and name != "copy_" and not torch_frames.is_in_vector_to_parameters(site):
            return
        if name in _OVERWRITES:
            copy, given = call.receiver, call.args[-1] if call.args else None
            if not isinstance(given, Tensor) or (name != "data=" and not self._replaces_parameter(copy)):
                return
        else:
            copy, given = call.result, call.argument(int(name == "new_tensor"), "data")
            if grad_fn_of(copy) is not None or copy is given:
                return
        is_parameter = isinstance(copy, Parameter) or (name in _OVERWRITES and (name != "data=" or copy.requires_grad))
        takes_detached = copy.requires_grad or (is_parameter and name != "Parameter")
        sources = (each for each in tensors_listed(given) if takes_detached or each.requires_grad)
        found = (
            self._origin(each, site, or_leaf=each is not given or name == "tensor")
            for each in itertools.islice(sources, 16)
        )
        origins = [each for each in found if each is not None]
        if self._unwrapped[1]:
            origins += self._unwrapped[1] if self._unwrapped[0] is node_of(site) else []
            self._unwrapped = None, []
        record = record_of(copy) if origins else None
        if record is None:
            return
        suspect = self._suspects.setdefault(site.instruction, Suspect(site, name, is_parameter, origins[0].made_at))
        for origin in origins:
            suspect.add(origin)
        suspect.reach({record})
        self._taint(suspect, record)

    def _replaces_parameter(self, target: Tensor) -> bool:
        if isinstance(root_of(target), Parameter):
            return not torch.is_grad_enabled()
        record = existing_record(target)
        return record is not None and record.listener_state.get(self) is _OF_A_PARAMETER

    # Their way into a loss

    def _taint(self, suspect: Suspect, record: StorageRecord | None) -> None:
        if record is not None and len(suspect.copies) < _MOST_COPIES:
            suspect.copies.add(record)
            self.subscribe_to_reads(record)

    def on_read(self, call: Call, tensor: Tensor, record: StorageRecord) -> None:
        suspects = [each for each in self._suspects.values() if record in each.copies]
        if not suspects:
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
        for suspect in suspects:
            if number is None:
                self._taint(suspect, record_of(result))
            else:
                suspect.joins[number] = plain_name(call.name) in ("add", "sub") and result.numel() == 1

    def before_backward(self, backward: Backward) -> None:
        self._round += backward.is_outermost
        if not self._suspects:
            return
        roots = nodes_of(backward.roots)
        nodes = list(walk(roots))
        numbers = set(map(node_number, nodes))
        starts = [existing_record(root) for root in backward.roots if isinstance(root, Tensor) and root.is_leaf]
        reached = {record for leaf in map(leaf_of, nodes) if leaf is not None and (record := record_of(leaf))}
        for instruction, suspect in list(self._suspects.items()):
            if suspect.originals & numbers:
                self._close(instruction)
                continue
            suspect.reach(reached)
            joins = numbers & suspect.joins.keys()
            if joins or any(start in suspect.copies for start in starts):
                suspect.feed(backward.site, roots, joins)
            suspect.age += backward.is_outermost
            if suspect.age > _ROUNDS:
                self._close(instruction)
                if suspect.fed >= 2:
                    self._waiting[instruction] = suspect

    # The verdict

    def _missed(self, leaf: Tensor) -> None:
        record = existing_record(leaf)
        for suspect in self._suspects.values():
            if record is not None and record in suspect.starved:
                suspect.missed_in.add(self._round)

    def after_step(self, step: Step) -> None:
        self._has_optimizer = True
        if not self._suspects and not self._waiting:
            return
        idle, updated = ({each for each in map(existing_record, some) if each} for some in (step.idle, step.updated))
        for suspect in (*self._suspects.values(), *self._waiting.values()):
            suspect.reach(updated)
            suspect.is_in_optimizer |= any(each in idle for each in suspect.starved)
        self._judge(is_last_chance=False)
        self._waiting = {
            instruction: each for instruction, each in self._waiting.items() if self._round < 128 * _ROUNDS
        }

    def flush(self, *, is_final: bool) -> None:
        self._judge(is_last_chance=is_final)

    def _judge(self, *, is_last_chance: bool) -> None:
        for instruction, suspect in (self._suspects | self._waiting).items():
            starving = suspect.starving(has_optimizer=self._has_optimizer, is_last_chance=is_last_chance)
            if suspect.fed >= 2 and (starving or suspect.is_constant_term):
                self._close(instruction)
                self._report(suspect, starving)

    def _close(self, instruction: Instruction) -> None:
        self._judged.add(instruction)
        self._suspects.pop(instruction, None)
        self._waiting.pop(instruction, None)

    def _report(self, suspect: Suspect, starving: int) -> None:
        effect = f"{starving} parameter{'s' * (starving != 1)} behind it got no gradient"
        made_at = suspect.made_at
        if made_at is not None and node_of(made_at) is node_of(suspect.site):
            made_at = None
        self.found(
            suspect.site,
            f"in {suspect.fed} backward passes, {effect if starving else 'it was a constant term of the loss'}",
            message="this keeps a result's values but drops its graph, so what computed them is not trained",
            also=related("created", "the original, whose backward never runs, was computed here", made_at)
            + related("needed", "the copy feeds this backward", suspect.needed_at),
            help=_help(suspect),
            facts={"operation": suspect.name},
        )


@lru_cache(maxsize=1024)
def _new_leaf_around(instruction: Instruction) -> ast.AST | None:
    """The call with `requires_grad=True` in whose arguments this one stands."""
    node = node_of(instruction)
    calls = (each for each in (ancestors(node) if node else ()) if callee_of(each) in _CONSTRUCTORS)
    return next((each for each in calls if getattr(keyword_of(each, "requires_grad"), "value", None) is True), None)


def _help(suspect: Suspect) -> list[str]:
    if suspect.is_parameter or suspect.name == "data=":
        return [
            "compute with the result itself: a value that is worked out from other weights is not a parameter",
            "to give it to a layer, use the layer's function in `torch.nn.functional`, or `torch.func.functional_call`",
        ]
    node = node_of(suspect.site)
    given = node.args[0] if isinstance(node, ast.Call) and node.args else None
    if not isinstance(given, ast.List | ast.ListComp | ast.Tuple):
        return ["use the result itself, with no new tensor around it; `torch.stack` joins a list of results"]
    items = [given.elt] if isinstance(given, ast.ListComp) else given.elts
    if any(isinstance(each, ast.List | ast.ListComp | ast.Tuple | ast.Constant) for each in items):
        return ["build it with `torch.stack`, row by row, or assign the results into `torch.zeros(...)`"]
    return [offer("join the tensors with their graphs", f"torch.stack({quote(given)})")]


CHECKS = [DetachedCopy]
