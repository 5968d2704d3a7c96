"""Our saved-tensor hooks: alone, or around the user's own, or around those of non-reentrant checkpointing."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

from torch import Tensor, is_grad_enabled, no_grad

from torchsan.trace import faults, functions, hooks, node_names, reads, tracer
from torchsan.trace.events import Call
from torchsan.trace.hooks import Application, Hooks, Pair, Role
from torchsan.trace.private import never_compiled, no_torch_function, uncompiled_wrapper, version_of
from torchsan.trace.reads import readers
from torchsan.trace.scope import Scope
from torchsan.trace.sites import here
from torchsan.trace.storage_records import existing_record
from torchsan.trace.training import SWITCHED_OFF
from torchsan.undo.blocks import ProtectedBlock, open_blocks
from torchsan.undo.checkpoint_reads import FirstReads, SecondReads
from torchsan.undo.checkpoints import FirstRun, SecondRun, refusing_changed_inputs
from torchsan.undo.conflicts import ON_CONFLICT, Conflict
from torchsan.undo.ctx_attributes import ForwardReads
from torchsan.undo.save import DelegatedSave, PackedByHooks, Save
from torchsan.undo.saving import delegate, save_of
from torchsan.undo.unpacking import report_changes, require_same_tangent, value_of


class _PlainSave(NamedTuple):
    """A save as plain PyTorch keeps it, for when our own keeping has failed."""

    tensor: Tensor
    version: int

    def unpack(self) -> Tensor:
        with no_torch_function():
            version = version_of(self.tensor)
        if version != self.version:
            raise RuntimeError(f"{hooks.VERSION_ERROR}: it is at version {version}; expected {self.version} instead.")
        return self.tensor


class SaveHooks(Hooks):
    """The pack and unpack hooks that turn each saved tensor into a `Save` and back.

    They protect while they have an open block, and else only watch.
    """

    _tracker: FirstReads | SecondReads | None = None
    """Tracks the reads of a checkpointed function, for as long as the checkpoint's hooks are on the stack."""

    def __init__(self, block: ProtectedBlock | None) -> None:
        self._block = block
        self._uses_mode = bool(tracer.current().own_modes)

    @property
    def block(self) -> ProtectedBlock | None:
        """A thread that has outlived its block works for the newest one that is open now."""
        if self._block is None or self._block.is_open:
            return self._block
        return next(iter(open_blocks[-1:]), None)

    @property
    def protects(self) -> bool:
        return self.block is not None

    def around(self, inner: Pair, *, is_whole: bool = True) -> Hooks:
        if inner.role is Role.CHECKPOINT:
            return _Checkpoint(self._block, inner, is_whole=is_whole)
        return (_Recomputation if inner.role is Role.RECOMPUTATION else _Custom)(self._block, inner)

    @never_compiled
    def pack(self, tensor: Tensor) -> Any:
        try:
            with no_torch_function():
                save = save_of(tensor, self._block and self.block)
            if readers:
                reads.report_save(tensor, save)
            return save
        except Exception as error:
            self._after_fault(error)
        with no_torch_function():
            return _PlainSave(tensor if tensor.is_leaf else tensor.detach(), version_of(tensor))

    @never_compiled
    def unpack(self, packed: Any) -> Tensor:
        if type(packed) is _PlainSave:
            return packed.unpack()
        try:
            with no_torch_function():
                tensor = value_of(packed)
            if self._uses_mode or is_grad_enabled():  # spares an ordinary backward the call
                hooks.after_unpack(self._block is not None)
        except Exception as error:
            if packed.packed_by_hooks is not None or faults.is_the_programs(error):
                raise
            self._after_fault(error)
            return _PlainSave(packed.tensor, packed.version).unpack()
        return tensor

    def _after_fault(self, error: Exception) -> None:
        """Watching goes on as plain PyTorch would. Protecting cannot."""
        faults.report(error)
        if self._block is not None:
            raise error

    def applying(self, function: type) -> Application:
        return _Application(function, self.block)

    def pushed(self) -> None:
        if self._tracker:
            self._tracker.start()

    def popped(self) -> None:
        if self._tracker:
            self._tracker.stop()

    def rehook(self, packed: Any, pair: Pair) -> bool:
        if not isinstance(packed, Save) or packed.packed_by_hooks is not None:
            return False
        with no_grad():
            theirs = pair.pack(value_of(packed).clone() if packed.is_protected else value_of(packed))
        packed.hand_over(PackedByHooks(theirs, pair.unpack))
        return True


def hooks_over(top: Hooks | Pair | None, block: ProtectedBlock | None) -> Hooks:
    """Hooks to go on top of these. They protect if these do, and run whatever foreign hooks these run."""
    if isinstance(top, SaveHooks) and (block is None or top._block is block):
        return top
    inner = top.inner if isinstance(top, Hooks) else top
    return SaveHooks(block).around(inner, is_whole=False) if inner else SaveHooks(block)


@contextmanager
def protecting() -> Iterator[None]:
    """Protect this thread. Uses that overlap in time share one `ProtectedBlock`, which the last of them closes."""
    top = hooks.top()
    block = top._block if isinstance(top, SaveHooks) else None
    block = block if block and block.is_open else ProtectedBlock()
    scope = Scope(lambda top: hooks_over(top, block))
    scope.open()
    block.enter()
    was_traced = tracer.current().is_on()
    try:
        yield
    finally:
        try:
            if was_traced and not tracer.current().is_on():
                block.give_up(SWITCHED_OFF)
            block.leave()
        finally:
            scope.close()


class _Application(Application):
    """Tracks one call of a custom Function's forward, which may be that of a reentrant checkpoint."""

    def __init__(self, function: type, block: ProtectedBlock | None) -> None:
        self._name = function.__name__
        self._attributes = None if functions.is_pytorchs(function) else ForwardReads(function, block)
        self._checkpoint = FirstReads(block) if functions.is_checkpoint(function) else None
        self._trackers = [each for each in (self._attributes, self._checkpoint) if each and each.is_needed]
        for tracker in self._trackers:
            tracker.start()

    @never_compiled
    def stop(self) -> None:
        for tracker in reversed(self._trackers):
            tracker.stop()

    @never_compiled
    def finish(self, ctx: Any, args: tuple[Any, ...], result: Any) -> None:
        with no_torch_function():
            if readers:  # its forward may have used a kernel that no mode sees
                call = Call(self._name, args, {}, here())
                call.result = result
                reads.report(call)
            if self._attributes is not None:
                self._attributes.save_attributes(ctx, args, result)
            if self._checkpoint is not None and node_names.is_reentrant_checkpoint(ctx):
                ctx.run_function = _tracking_second_run(ctx.run_function, self._checkpoint)
                reads.report_unhooked_saves(result)


def _tracking_second_run(function: Callable[..., Any], first: FirstReads) -> Callable[..., Any]:
    """Reentrant checkpointing runs its function again in backward, perhaps after the block."""

    @uncompiled_wrapper
    def run_again(*args: Any, **kwargs: Any) -> Any:
        second = None
        with faults.caught(faults.report_or_raise):
            second = _second_reads(first, args)
            second.start()
        try:
            return function(*args, **kwargs)
        finally:
            with faults.caught(faults.report_or_raise):
                if second is not None:
                    second.stop()

    return protecting()(refusing_changed_inputs(run_again)) if first.protects else run_again


@never_compiled
def _second_reads(first: FirstReads, inputs: tuple[Any, ...]) -> SecondReads:
    second = SecondReads(first, (), protects=first.protects, is_reentrant=True)
    if first.protects:
        with no_torch_function():
            second.ignore(inputs)  # which have been restored, and are checked by `refusing_changed_inputs`
    if not functions.keeps_graph():
        first.saves.clear()  # no other run will follow, so an optimizer's step need not keep the old weights
    return second


class _Custom(SaveHooks):
    """Runs the program's own hooks. They may keep the tensor, a copy or nothing, and PyTorch checks no version."""

    inner: Pair

    def __init__(self, block: ProtectedBlock | None, inner: Pair) -> None:
        super().__init__(block)
        self.inner = inner

    @never_compiled
    def pack(self, tensor: Tensor) -> Any:
        save, given = None, tensor
        with faults.caught(self._after_fault):
            save, given = self._track(tensor)
        return save, self.inner.pack(given)

    def _track(self, tensor: Tensor) -> tuple[Save | None, Tensor]:
        """Our save, and what the other hooks get."""
        with no_torch_function():
            save, given = delegate(tensor) if self.block else (save_of(tensor, None, is_kept_by_others=True), tensor)
        if readers:
            reads.report_save(tensor, save)
        return save, given

    @never_compiled
    def unpack(self, packed: Any) -> Tensor:
        save, theirs = packed
        if isinstance(save, DelegatedSave) and save.tangent is not None:
            require_same_tangent(save)
        tensor = self.inner.unpack(theirs)
        with faults.caught(self._after_fault):
            _compare(save, tensor)
            hooks.after_unpack(self._block is not None)
        return tensor


def _compare(save: Save | None, tensor: object, *, is_recomputed: bool = False) -> None:
    if save is not None and not save.is_unmodified and isinstance(tensor, Tensor):
        with no_torch_function():
            if isinstance(save, DelegatedSave):
                ON_CONFLICT.emit(Conflict(save, None))
            elif save.record is not None and existing_record(tensor) is save.record:
                report_changes(save, tensor, is_recomputed=is_recomputed)


class _Checkpoint(_Custom):
    """Runs the hooks of a non-reentrant checkpoint's first run. To unpack from those starts the second run."""

    def __init__(self, block: ProtectedBlock | None, inner: Pair, *, is_whole: bool) -> None:
        super().__init__(block, inner)
        self._run = FirstRun(self.block, is_whole=is_whole)
        self._tracker = self._run.reads

    @never_compiled
    def pack(self, tensor: Tensor) -> Any:
        save = None
        with faults.caught(self._after_fault), no_torch_function():
            save = self._run.add(tensor, self.block)
            reads.report_save(tensor, save)
        return save, len(self._run.saves) - 1, self.inner.pack(tensor)

    @uncompiled_wrapper
    def unpack(self, packed: Any) -> Tensor:
        save, index, theirs = packed
        outer, _repeating.run = _repeating.run, self._run
        try:
            with protecting() if save and save.is_protected and not hooks.is_protecting() else nullcontext():
                tensor = self.inner.unpack(theirs)
        finally:
            _repeating.run = outer
        with faults.caught(self._after_fault):
            _compare(self._run.second_saves.pop(index, None), tensor, is_recomputed=True)
            hooks.after_unpack(self._block is not None)
        return tensor


class _Repeating(threading.local):
    """Holds the first run of the checkpoint that this thread is computing again."""

    run: FirstRun | None = None


_repeating = _Repeating()


class _Recomputation(_Custom):
    """Runs the hooks that collect the saves of a non-reentrant checkpoint's second run."""

    def __init__(self, block: ProtectedBlock | None, inner: Pair) -> None:
        super().__init__(block, inner)
        self._run = SecondRun(_repeating.run, protects=self.protects) if _repeating.run else None
        self._tracker = self._run.reads if self._run else None

    def _track(self, tensor: Tensor) -> tuple[Save | None, Tensor]:
        with no_torch_function():
            if self._run:
                self._run.add(tensor, is_protected=self.block is not None)
            return delegate(tensor) if self.block else (None, tensor)
