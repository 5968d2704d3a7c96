"""Our saved-tensor hooks: alone, or around the user's own, or around those of non-reentrant checkpointing."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from torch import Tensor, is_grad_enabled, no_grad

from torchsan.trace import hooks, node_names, tracer
from torchsan.trace.hooks import Hooks, Pair, Role
from torchsan.trace.memory import known_memory
from torchsan.trace.private import never_compiled, no_torch_function, running_node, uncompiled_wrapper
from torchsan.trace.scope import Scope
from torchsan.undo import conflicts
from torchsan.undo.checkpoints import FirstRun, SecondRun, leaving_inputs_alone
from torchsan.undo.conflicts import Conflict
from torchsan.undo.ledger import Ledger, open_ledgers
from torchsan.undo.save import Save
from torchsan.undo.saving import lend, report_changes, require_same_tangent, save_of, value_of


class Keeper(Hooks):
    """Protects while it has an open ledger, and else only watches."""

    def __init__(self, ledger: Ledger | None) -> None:
        self._ledger = ledger
        self._uses_mode = bool(tracer.current().own_modes)

    @property
    def ledger(self) -> Ledger | None:
        """A thread that has outlived its block works for the newest one that is open now."""
        ledger = self._ledger
        if ledger is None or ledger.is_open:
            return ledger
        return next(iter(open_ledgers[-1:]), None)

    @property
    def protects(self) -> bool:
        return self.ledger is not None

    def around(self, inner: Pair, *, is_whole: bool = True) -> Hooks:
        if inner.role is Role.CHECKPOINT:
            return _Checkpoint(self._ledger, inner, is_whole=is_whole)
        return (_Recomputation if inner.role is Role.RECOMPUTATION else _Custom)(self._ledger, inner)

    @never_compiled
    def pack(self, tensor: Tensor) -> Any:
        with no_torch_function():
            return save_of(tensor, self.ledger)

    @never_compiled
    def unpack(self, packed: Any) -> Tensor:
        if self._ledger and node_names.is_reentrant_checkpoint(node := running_node()):
            _protect_reentry(node)
        with no_torch_function():
            tensor = value_of(packed)
        if self._uses_mode or is_grad_enabled():  # spares an ordinary backward the call
            hooks.unpacked(self._ledger is not None)
        return tensor

    def rehook(self, packed: Any, pair: Pair) -> bool:
        if not isinstance(packed, Save) or packed.rehooked is not None:
            return False
        with no_grad():
            packed.rehooked = pair.pack(value_of(packed).clone() if packed.ledger else value_of(packed)), pair.unpack
        packed.tensor = packed.original = None
        if packed.journal is not None:
            packed.journal.drop(packed)
        return True


def keeper_over(top: Hooks | Pair | None, ledger: Ledger | None) -> Hooks:
    """Hooks to go on top of these. They protect if these do, and run whatever foreign hooks these run."""
    if isinstance(top, Keeper) and (ledger is None or top._ledger is ledger):
        return top
    inner = top.inner if isinstance(top, Hooks) else top
    return Keeper(ledger).around(inner, is_whole=False) if inner else Keeper(ledger)


@contextmanager
def protecting() -> Iterator[None]:
    """Blocks that overlap in time share a ledger, which the last of them closes."""
    top = hooks.top()
    ledger = top._ledger if isinstance(top, Keeper) else None
    ledger = ledger if ledger and ledger.is_open else Ledger()
    scope = Scope(lambda top: keeper_over(top, ledger))
    scope.open()
    ledger.enter()
    try:
        yield
    finally:
        try:
            ledger.leave()
        finally:
            scope.close()


def _protect_reentry(node: Any) -> None:
    """Reentrant checkpointing unpacks its inputs and then runs its function again, perhaps after the block."""
    function = vars(node).setdefault("_torchsan_function", node.run_function)
    node.run_function = protecting()(leaving_inputs_alone(function))


class _Custom(Keeper):
    """Hooks may keep the tensor, a copy or nothing, and PyTorch checks no version for them."""

    inner: Pair

    def __init__(self, ledger: Ledger | None, inner: Pair) -> None:
        super().__init__(ledger)
        self.inner = inner

    @never_compiled
    def pack(self, tensor: Tensor) -> Any:
        with no_torch_function():
            save, given = lend(tensor) if self.ledger else (save_of(tensor, None, is_kept_by_others=True), tensor)
        return save, self.inner.pack(given)

    @never_compiled
    def unpack(self, packed: Any) -> Tensor:
        save, theirs = packed
        if self._ledger and node_names.is_reentrant_checkpoint(node := running_node()):
            _protect_reentry(node)
        if save is not None:
            require_same_tangent(save)
        tensor = self.inner.unpack(theirs)
        _compare(save, tensor)
        hooks.unpacked(self._ledger is not None)
        return tensor


def _compare(save: Save | None, tensor: object, *, is_recomputed: bool = False) -> None:
    if save is not None and not save.is_calm and isinstance(tensor, Tensor):
        with no_torch_function():
            if save.lent:
                conflicts.tell(Conflict(save, None))
            elif save.memory is not None and known_memory(tensor) is save.memory:
                report_changes(save, tensor, is_recomputed=is_recomputed)


class _Checkpoint(_Custom):
    def __init__(self, ledger: Ledger | None, inner: Pair, *, is_whole: bool) -> None:
        super().__init__(ledger, inner)
        self._run = FirstRun(is_whole=is_whole)

    @never_compiled
    def pack(self, tensor: Tensor) -> Any:
        with no_torch_function():
            save = self._run.add(tensor, self.ledger)
        return save, len(self._run.saves) - 1, self.inner.pack(tensor)

    @uncompiled_wrapper
    def unpack(self, packed: Any) -> Tensor:
        save, index, theirs = packed
        if save.ledger and node_names.is_reentrant_checkpoint(node := running_node()):
            _protect_reentry(node)
        outer, _repeating.run = _repeating.run, self._run
        try:
            with protecting() if save.ledger and not hooks.is_protecting() else nullcontext():
                tensor = self.inner.unpack(theirs)
        finally:
            _repeating.run = outer
        _compare(self._run.again.pop(index, None), tensor, is_recomputed=True)
        hooks.unpacked(self._ledger is not None)
        return tensor


class _Repeating(threading.local):
    run: FirstRun | None = None


_repeating = _Repeating()


class _Recomputation(_Custom):
    def __init__(self, ledger: Ledger | None, inner: Pair) -> None:
        super().__init__(ledger, inner)
        self._run = SecondRun(_repeating.run) if _repeating.run else None

    @never_compiled
    def pack(self, tensor: Tensor) -> Any:
        if self._run:
            with no_torch_function():
                self._run.add(tensor, is_protected=self.ledger is not None)
        return super().pack(tensor) if self.ledger else (None, self.inner.pack(tensor))
