"""aliased-snapshot in a forward hook: it keeps a layer's output, and the next layer changes that in place."""

from __future__ import annotations

import ast
import dis
import inspect
import weakref
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchsan.checks.base import Check, Reporter, related
from torchsan.checks.calls import only_takes_the_shape
from torchsan.kinds.aliased_snapshot import KIND, messages
from torchsan.kinds.aliased_snapshot.slots import Store, items_in, slot_of, slots_behind, stores_among, without_aliasing
from torchsan.regions.overlap import overlaps
from torchsan.regions.region import Region
from torchsan.syntax.code import code_of
from torchsan.syntax.nodes import callee_of, module_of, scope_of
from torchsan.syntax.operands import is_method_call, target_of
from torchsan.syntax.running import node_of
from torchsan.syntax.scopes import variable_of
from torchsan.trace import torch_frames
from torchsan.trace.devices import SyncBudget, is_capturing
from torchsan.trace.events import ANY_WRITING_CALL, Call
from torchsan.trace.listeners import EVERY_TIME, Interest
from torchsan.trace.private import unobserved
from torchsan.trace.sites import USER, CallSite, Instruction, owners, user_stack
from torchsan.trace.storage_records import StorageRecord, existing_record, record_of
from torchsan.trace.tensor_refs import TensorRef

_STUDIED_WRITES = 512
"""How many in-place writes of a forward pass are looked at, after a hook is registered."""
_NEWEST_ITEMS, _MOST_ENTRIES, _DEEPEST = 4, 512, 3


class _Hook(NamedTuple):
    """A registered hook. It keeps neither the module nor the function alive."""

    module: weakref.ref[torch.nn.Module]
    handle: torch.utils.hooks.RemovableHandle

    @property
    def function(self) -> Any:
        """None once it is removed."""
        return (self.handle.hooks_dict_ref() or {}).get(self.handle.id)


@dataclass(slots=True)
class _Overwritten:
    """A tensor that a hook has kept, and that the model has then written to."""

    tensor: weakref.ref[Tensor]
    store: Store
    kept: list[ast.expr]
    """The expressions to copy. It is empty if the hook has kept a whole tuple."""
    is_own_alias: bool
    """Whether the hook has made this tensor, with `detach()` or the like. Otherwise the model uses it too."""
    total: Tensor
    """The sum of its values before the write."""
    write: CallSite
    forward: Instruction
    is_consumed: bool = False
    """Whether a later layer has read it, so that it is not the model's result."""


class KeptByHook(Check):
    """Before an in-place write in a forward pass, looks for its target in what the user's hooks have stored."""

    kind = KIND
    before_call_names = frozenset({ANY_WRITING_CALL})
    after_call_names = frozenset({"Module.register_forward_hook", "Module.register_forward_pre_hook"})

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(reporter)
        self._hooks: deque[_Hook] = deque(maxlen=_MOST_ENTRIES)
        self._writes_left = 0
        self._syncs = SyncBudget()

    def interest_in(self, name: str, site: CallSite) -> Interest | None:
        if name in self.after_call_names:
            return EVERY_TIME
        return Interest(_STUDIED_WRITES) if self._writes_left else None

    def after_call(self, call: Call) -> None:
        function, given = _unwrapped(call.argument(1, "hook"))
        if function and _stores_in(function.__code__, len(given)):
            self._hooks.append(_Hook(weakref.ref(call.receiver), call.result))
            if self._writes_left < _STUDIED_WRITES:
                self._writes_left = _STUDIED_WRITES
                self.reconsider_sites()

    def before_call(self, call: Call) -> None:
        target = call.target
        if not self._writes_left or not isinstance(target, Tensor) or is_capturing(target.device):
            return
        forward = torch_frames.outermost_module_call()
        record = record_of(target) if forward else None
        if forward is None or record is None or self in record.listener_state:
            return
        self._writes_left -= 1
        for store, kept, container in self._containers():
            for tensor, is_in_tuple in _newest_in(container):
                if existing_record(tensor) is not record or not overlaps(Region.of(tensor), Region.of(target)):
                    continue
                if _is_meant_for(store, call.site):
                    return
                is_own_alias = tensor is not target and any(without_aliasing(each) is not each for each in kept)
                copies = [] if is_in_tuple and not isinstance(store.value, ast.Tuple) else kept
                record.listener_state[self] = _Overwritten(
                    TensorRef(tensor), store, copies, is_own_alias, _total(tensor), call.site, forward
                )
                self.subscribe_to_reads(record)
                return

    def _containers(self) -> Iterator[tuple[Store, list[ast.expr], object]]:
        """Each store of a live hook, with what it keeps and the object that it fills."""
        seen = set()
        for hook in self._hooks:
            function, given = _unwrapped(hook.function)
            for store, kept in _stores_in(function.__code__, len(given)) if function else ():
                container = _evaluated(store.target, function, [*given, hook.module()])
                if (store, id(container)) not in seen:
                    seen.add((store, id(container)))
                    yield store, kept, container

    def on_read(self, call: Call, tensor: Tensor, record: StorageRecord) -> None:
        found: _Overwritten = record.listener_state[self]
        if found.tensor() is None:
            self.unsubscribe_from_reads(record)
        if found.tensor() is None or only_takes_the_shape(call):
            return
        if call.name in ("data_ptr", "untyped_storage") and not torch_frames.is_serializing():
            return
        is_running = found.forward in user_stack()
        is_by_hook = found.is_own_alias or found.store.slot in _slots_read_at(call.site.instruction)
        if tensor is found.tensor() and (is_by_hook or (found.is_consumed and not is_running)):
            self.unsubscribe_from_reads(record)
            may_sync = self._syncs.allows(tensor.device, call.site)
            if may_sync and not torch.allclose(_total(tensor), found.total, rtol=0, atol=0, equal_nan=True):
                self._report(found, call.site)
        found.is_consumed |= is_running and call.target is None

    def _report(self, found: _Overwritten, read: CallSite) -> None:
        place = found.store.place
        at = code_of(place).location(place)
        if not self.counts_repeat(at):
            is_in_graph = not found.is_own_alias and _may_take_its_gradient(found.store)
            facts = messages.facts_for([] if is_in_graph else found.kept)
            helps = [messages.KEEP_IN_GRAPH] if is_in_graph else messages.help_for(place, facts)
            also = related("written", messages.WRITTEN, found.write)
            also += related("library", "it happens in this line of a library", found.write.library)
            also += related("read", messages.READ, read)
            self.found(at, messages.NO_COPY, facts=facts, also=also, help=helps)


def _may_take_its_gradient(store: Store) -> bool:
    """As Grad-CAM does. A copy would lie beside the graph, and get none."""
    calls = (each for each in ast.walk(module_of(store.value)) if callee_of(each) in ("grad", "retain_grad"))
    return next(calls, None) is not None


def _total(tensor: Tensor) -> Tensor:
    with unobserved():
        return tensor.detach().sum(dtype=None if tensor.is_complex() else torch.float32)


def _unwrapped(hook: Any) -> tuple[Any, list[object]]:
    """The user's Python function behind a partial, a method or a callable object, and the arguments bound to it."""
    given: list[object] = []
    while not isinstance(hook, FunctionType):
        if isinstance(hook, partial):
            hook, given = hook.func, [*hook.args, *given]
        elif inspect.ismethod(hook):
            hook, given = hook.__func__, [hook.__self__, *given]
        elif isinstance(method := inspect.getattr_static(type(hook), "__call__", None), FunctionType):
            hook, given = method, [hook, *given]
        else:
            return None, []
    return (hook, given) if owners[hook.__code__.co_filename] == USER else (None, [])


def _stores_in(code: CodeType, bound: int) -> list[tuple[Store, list[ast.expr]]]:
    """Where a hook stores its input or output without a copy. The module comes after `bound` other arguments."""
    return _stores_from(Instruction(code, 0), bound)  # which tells equal code in two files apart


@lru_cache(maxsize=256)
def _stores_from(start: Instruction, bound: int) -> list[tuple[Store, list[ast.expr]]]:
    code, found = start.code, []
    names = code.co_varnames[bound + 1 : min(bound + 3, code.co_argcount)]
    steps = (each for each in dis.get_instructions(code) if each.opname.startswith(("STORE", "CALL")))
    for store in stores_among(dict.fromkeys(filter(None, (node_of(Instruction(code, each.offset)) for each in steps)))):
        tensors = {variable_of(name, store.value) for name in names}
        kept = [each for each in items_in(store.value) or [store.value] if slots_behind(each) & tensors]
        if kept and not (store.binds_a_variable and ast.unparse(store.target) in code.co_varnames):
            found.append((store, kept))
    return found


def _evaluated(node: Any, function: FunctionType, arguments: list[object]) -> object:
    """The variable or attribute that holds what the hook stores in `node`. No code of the program's runs."""
    if isinstance(node, ast.Subscript) or is_method_call(node):
        return _evaluated(node.value if isinstance(node, ast.Subscript) else node.func.value, function, arguments)
    if isinstance(node, ast.Attribute):
        return inspect.getattr_static(_evaluated(node.value, function, arguments), node.attr, None)
    code, name = function.__code__, getattr(node, "id", "")
    if name in code.co_freevars and function.__closure__:
        try:
            return function.__closure__[code.co_freevars.index(name)].cell_contents
        except ValueError:  # it has no value yet
            return None
    return dict(zip(code.co_varnames, arguments, strict=False)).get(name, function.__globals__.get(name))


def _newest_in(held: object, depth: int = _DEEPEST, *, is_in_tuple: bool = False) -> Iterator[tuple[Tensor, bool]]:
    if isinstance(held, Tensor):
        yield held, is_in_tuple
    elif depth and isinstance(held, dict | list | tuple | deque):
        items = reversed(dict.values(held)) if isinstance(held, dict) else islice(reversed(held), _NEWEST_ITEMS)
        for each in list(islice(items, _MOST_ENTRIES)):
            yield from _newest_in(each, depth - 1, is_in_tuple=isinstance(held, tuple))


def _is_meant_for(store: Store, write: CallSite) -> bool:
    """Whether the hook itself writes, or the line writes to what it has taken out of the hook's container."""
    node = node_of(write)
    if node is None:
        return False
    slots = slots_behind(target_of(node)) if write.is_direct else _slots_read_at(write.instruction)
    return scope_of(node) is scope_of(store.value) or store.slot in slots


@lru_cache(maxsize=1024)
def _slots_read_at(instruction: Instruction) -> set[object]:
    node = node_of(instruction)
    parts = (each for each in ast.walk(node) if slot_of(each) is not None) if node else ()
    return {slot for each in parts for slot in slots_behind(each)}
