"""Which arguments an operator writes to, and how each becomes a `Write`. Both tracers end here."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from torchsan.trace import faults, listeners
from torchsan.trace.events import tensors_in
from torchsan.trace.storage_records import link_versions, record_of
from torchsan.trace.write_events import counts_unwatched, emit_after_write, emit_before_write, watched_parts
from torchsan.trace.writes import FLATTENING, Write

_STATISTICS = ("running_mean", "running_var")
# Operators that keep state in an argument, most of them without saying so in their schemas.
_BOOKKEEPING = {
    "aten::native_batch_norm": _STATISTICS,
    "aten::_native_batch_norm_legit": _STATISTICS,
    "aten::_batch_norm_with_update": _STATISTICS,
    "aten::cudnn_batch_norm": _STATISTICS,
    "aten::miopen_batch_norm": _STATISTICS,
    "aten::batch_norm_update_stats": _STATISTICS,
    "aten::batch_norm_gather_stats": _STATISTICS,
    "aten::batch_norm_gather_stats_with_counts": _STATISTICS,
    "aten::rrelu_with_noise": ("noise",),
    "aten::rrelu_with_noise_": ("noise",),
    "aten::mkldnn_rnn_layer_backward": ("workspace",),
    "aten::_cudnn_rnn_backward": ("reserve",),
    # In inference mode, a dispatch mode sees these whole, and not the operators that they are made of.
    "aten::batch_norm": _STATISTICS,
    "aten::_batch_norm_impl_index": _STATISTICS,
    "aten::instance_norm": _STATISTICS,
}
_TRAINING_FLAGS = ("training", "train", "use_input_stats")
_RESHAPING = frozenset(
    {"as_strided_", "detach_", "resize_", "resize_as_", "squeeze_", "t_", "transpose_", "unsqueeze_"}
)
_MOVING = frozenset({"set_", FLATTENING})
_REBINDING = _MOVING | {"set_data"}
_NO_WRITE = frozenset({"record_stream", "requires_grad_", "retain_grad", "_coalesced_", "monitored_barrier_"})


def may_write(schema: Any) -> bool:
    """A quick first test, for the thousands of operators that do not."""
    return bool(schema.is_mutable or schema.name in _BOOKKEEPING or _writes_its_first_argument(schema.name))


def _writes_its_first_argument(name: str) -> bool:
    return name == f"aten::{FLATTENING}" or (name.startswith("c10d::") and name.endswith("_"))


class WritingOperator:
    """One overload of an operator. It writes nothing after all if `targets` is empty."""

    def __init__(self, schema: Any, has_version_kernel: Callable[[], bool]) -> None:
        self.schema = schema
        self.namespace, _, self.name = schema.name.partition("::")
        self._has_version_kernel = has_version_kernel
        self._bookkeeping = _BOOKKEEPING.get(schema.name, ())
        self._moves_targets = self.namespace == "aten" and self.name in _MOVING
        writes_first = _writes_its_first_argument(schema.name)
        self.targets = [
            (at, argument.name, argument.is_out)
            for at, argument in enumerate(schema.arguments)
            if (_is_written(argument) or argument.name in self._bookkeeping or (writes_first and at == 0))
            and self.name not in _NO_WRITE
        ]
        is_simple = len(self.targets) == 1 and not self._moves_targets and not self._bookkeeping
        self._only_target = self.targets[0] if is_simple else None

    def counts_unwatched(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """A quick test that spares most writes the rest: they have one target, which nobody watches."""
        if self._only_target is None:
            return False
        at, name, _ = self._only_target
        target = args[at] if at < len(args) else kwargs.get(name)
        return type(target) is Tensor and counts_unwatched(target)

    @cached_property
    def moves_version(self) -> bool:
        """Whether the dispatcher moves the targets' versions itself, just below autograd."""
        return self._has_version_kernel()

    def run(
        self, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], *, is_below_autograd: bool
    ) -> Any:
        """Make the call, and emit the events of its writes before and after it. Function modes must be off."""
        try:
            writes = self._begin_writes(args, kwargs, is_below_autograd)
            moving = [(each, record_of(each)) for each in tensors_in(args[0])] if self._moves_targets else ()
        except Exception as error:
            faults.report_untraced(error)
            writes, moving = [], ()
        result = call(*args, **kwargs)
        try:
            for write in writes:
                moves_later = self.moves_version and not write.is_bookkeeping and not write.moved_version_first
                emit_after_write(write, is_below_autograd and moves_later)
            for tensor, left in moving:
                if left is not None:
                    link_versions(left, record_of(tensor))
                    listeners.AFTER_STORAGE_SWAP.emit(tensor, left)
        except Exception as error:
            faults.report_untraced(error)
        return result

    def _begin_writes(self, args: tuple[Any, ...], kwargs: dict[str, Any], is_below_autograd: bool) -> list[Write]:
        writes = []
        for at, name, is_out in self.targets:
            if name in self._bookkeeping and not self._is_training(name, args, kwargs):
                continue
            value = args[at] if at < len(args) else kwargs.get(name)
            for tensor in (value,) if isinstance(value, Tensor) else tensors_in(value):
                for target, record in watched_parts(tensor):
                    write = Write(self.name, target, record, args, kwargs)
                    self._describe(write, name, is_out, is_below_autograd)
                    emit_before_write(write)
                    writes.append(write)
        return writes

    def _is_training(self, argument: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """In evaluation, an operator leaves the state that it keeps as it is."""
        given = dict(zip((each.name for each in self.schema.arguments), args, strict=False)) | kwargs
        return bool(next((given[flag] for flag in _TRAINING_FLAGS if flag in given), argument != "noise"))

    def _describe(self, write: Write, argument: str, is_out: bool, is_below_autograd: bool) -> None:
        """Fill in what kind of write it is."""
        is_aten = self.namespace == "aten"
        write.is_out = is_out
        write.moves_version = self.moves_version or self.name.startswith("_foreach_")
        # torch.library's operators move the version before they write.
        write.moved_version_first = is_below_autograd and not is_aten and self.moves_version
        write.only_reshapes = is_aten and (self.name in _RESHAPING or self.name in _REBINDING)
        if argument in self._bookkeeping:
            given = write.args, write.kwargs
            write.is_bookkeeping = True
            write.fills_own_save = torch.is_grad_enabled() and any(each.requires_grad for each in tensors_in(given))
        if self.name in _REBINDING:
            listeners.GUARD_BEFORE_REBINDING.emit(write.record, write.target, None)
        elif self.name == "resize_storage_bytes_":
            listeners.GUARD_BEFORE_RELEASE.emit(write.record)


def _is_written(argument: Any) -> bool:
    return argument.alias_info is not None and bool(argument.alias_info.is_write)
