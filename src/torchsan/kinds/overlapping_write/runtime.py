"""The target of a write overlaps itself or the source, whether PyTorch notices or not."""

from __future__ import annotations

import ast
from typing import Any

import torch
from torch import Tensor

from torchsan.checks.base import Reporter, related
from torchsan.checks.elements import Elements
from torchsan.checks.errors import ErrorCheck, Failure
from torchsan.kinds.overlapping_write import KIND
from torchsan.kinds.overlapping_write.expanded import Part, Parts, expanded_axes, picks_part, share_storage
from torchsan.operators import operator, plain_name
from torchsan.operators.families import MATRIX_PRODUCTS
from torchsan.regions.overlap import contains, overlaps, overlaps_itself
from torchsan.regions.region import Region
from torchsan.syntax.help import followed_by, offer
from torchsan.syntax.operands import operands_of, written_by
from torchsan.syntax.running import node_of
from torchsan.trace import error_texts
from torchsan.trace.devices import SyncBudget
from torchsan.trace.events import ANY_WRITING_CALL, Call
from torchsan.trace.private import unobserved
from torchsan.trace.sites import CallSite
from torchsan.trace.storage_records import ViewSpec, record_of

_LARGEST_COMPARED = 2**20
_BASIC_INDICES = int, slice, type(None), type(...)
_WINDOWING = frozenset({"as_strided", "unfold"})
_NO_VALUES = frozenset({"detach_", "requires_grad_", "share_memory_", "squeeze_", "t_", "transpose_", "unsqueeze_"})
_OWN_MEMORY = "give each element its own memory first: `.expand(...).clone()`, or `.repeat(...)`"


class Overlapping(ErrorCheck):
    kind = KIND
    before_call_names = frozenset({ANY_WRITING_CALL})
    after_call_names = _WINDOWING | {"__getitem__", "narrow", "select", "unbind"}

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(reporter)
        self._parts = Parts()
        self._has_windows = False
        self._syncs = SyncBudget()
        self._counted = 0
        """The identity of the running call, if it has its finding already."""

    def after_call(self, call: Call) -> None:
        if call.site.is_direct:
            if call.name in _WINDOWING:
                self._has_windows = True
            else:
                self._parts.note(call)

    def before_call(self, call: Call) -> None:
        target, self._counted = call.target, 0
        if not call.site.is_direct or not isinstance(target, Tensor) or call.name in _NO_VALUES:
            return
        if expanded_axes(target):
            if picks_part(call, target, self._syncs):
                self._report_part(call, Part(ViewSpec.of(target), None))
        elif part := self._parts.of(target):
            self._report_part(call, part)
        elif self._has_windows and not target.is_contiguous():
            self._check_windows(call, target)
        sources = call.args[2:] if call.name == "__setitem__" else call.args
        for source in (*sources, *(value for name, value in call.kwargs.items() if name != "out")):
            if (source is not target or "out" in call.kwargs) and share_storage(target, source):
                self._check_source(call, target, source)

    def explain(self, failure: Failure) -> None:
        overlap = error_texts.overlap(failure.error)
        if overlap is None:
            return
        is_expanded = overlap.is_expanded
        self.found(
            failure.site,
            "`expand` repeats elements without copying them" if is_expanded else "the target overlaps an argument",
            message="this writes to a tensor whose elements share memory"
            if is_expanded
            else "this write reads elements that it also changes",
            help=[_OWN_MEMORY if is_expanded else _copy_the_source(failure.site, failure.call)],
            module=failure.module,
            facts={"is_expanded": is_expanded},
            error=failure.error,
            count=int(self._counted != id(failure.call)),
        )

    def _report(self, call: Call, message: str, label: str, **details: Any) -> None:
        if self._counted != id(call) and not self.counts_repeat(call.site):
            self.found(call.site, label, message=message, **details)
        self._counted = id(call)

    def _report_part(self, call: Call, part: Part) -> None:
        region = part.whole.region
        axis = next(axis for axis, stride in enumerate(region.strides) if not stride and region.shape[axis] > 1)
        self._report(
            call,
            "this writes to part of an expanded tensor, and so changes the rest of it too",
            f"all positions along axis {axis} of {part.whole} are one piece of memory",
            also=related("created", "this part of it was taken here", part.taken_at),
            help=[_OWN_MEMORY],
            facts={"is_expanded": True},
        )

    def _check_windows(self, call: Call, target: Tensor) -> None:
        name = plain_name(call.name)
        if _goes_by_element(name) and record_of(target) is not None and overlaps_itself(Region.of(target)):
            self._report(
                call,
                "this writes to windows that overlap, so some elements are changed more than once",
                f"several positions of this {ViewSpec.of(target)} are one piece of memory",
                help=["write to a `.clone()` of the windows; to add them up, use `index_add_` or `F.fold`"],
                facts={"is_expanded": True},
            )

    def _check_source(self, call: Call, target: Tensor, source: Tensor) -> None:
        if call.name == "__setitem__":
            with unobserved():
                try:
                    is_advanced = any(not isinstance(each, _BASIC_INDICES) for each in _parts_of(call.args[1]))
                    if is_advanced and not self._syncs.allows(target.device, call.site.instruction):
                        return
                    part = target.detach()[call.args[1]]
                    is_view = share_storage(target, part)
                    is_hazard = _is_hazard("copy", part, source) if is_view else _moves_over(call, target, source)
                except (RuntimeError, IndexError, TypeError):  # the call itself is about to say so
                    return
            target = part if is_view else target
        else:
            name = plain_name(call.name)
            is_summand = name[:3] in ("add", "bad") and not call.is_in_place and source is call.receiver
            is_hazard = _is_hazard("add" if is_summand else name, target, source)
        if is_hazard:
            elements = Elements.of_region(Region.of(source), ViewSpec.of(target))
            self._report(
                call,
                "this write reads elements that it also changes, so the result depends on their order",
                f"the source overlaps {elements}",
                help=[_copy_the_source(call.site, call)],
                picture=elements.picture,
                facts={"is_expanded": False},
            )


def _parts_of(index: object) -> tuple[object, ...]:
    return index if isinstance(index, tuple) else (index,)


def _goes_by_element(name: str) -> bool:
    return name == "copy" or (operator(name).is_pointwise and name not in ("fill", "masked_fill"))


def _is_hazard(name: str, target: Tensor, source: Tensor) -> bool:
    written, read = Region.of(target), Region.of(source)
    if name in MATRIX_PRODUCTS:
        return overlaps(written, read)
    return _goes_by_element(name) and overlaps(written, read) and not _is_harmless(name, written, read)


def _is_harmless(name: str, written: Region, read: Region) -> bool:
    """Each element is read at its own position only, or is copied onto itself while it is broadcast."""
    axes: Any = zip(written.shape[::-1], written.strides[::-1], read.shape[::-1], read.strides[::-1], strict=False)
    is_aligned = all(size == 1 or not stride or (size, stride) == (own, step) for own, step, size, stride in axes)
    if not is_aligned or written.itemsize != read.itemsize or not contains(written, read):
        return False
    return name == "copy" or written.span == read.span


def _moves_over(call: Call, target: Tensor, source: Tensor) -> bool:
    """Whether an assignment through an advanced index changes an element that it also reads."""
    size = target.untyped_storage().nbytes() // target.element_size()
    if size > _LARGEST_COMPARED or source.dtype is not target.dtype:
        return False
    places = torch.arange(size, device=target.device)
    written, read = (places.as_strided(each.shape, each.stride(), each.storage_offset()) for each in (target, source))
    written, read = torch.broadcast_tensors(written[call.args[1]], read)
    return bool(torch.isin(read[written != read], written[written != read]).any())


def _copy_the_source(site: CallSite, call: Call | None) -> str:
    node = node_of(site)
    source: ast.expr | None = None
    if isinstance(node, ast.Assign | ast.AugAssign):
        source = node.value
        is_index_shared = call and call.name == "__setitem__" and not share_storage(call.args[0], call.args[2])
        if is_index_shared and isinstance(target := written_by(node), ast.Subscript):
            source = None if isinstance(target.slice, ast.Tuple) else target.slice
    elif call and site.is_direct and isinstance(node, ast.Call):
        operands = list(zip(operands_of(node), call.args, strict=False))[call.is_in_place :]
        operands += [(each.value, call.kwargs.get(each.arg or "")) for each in node.keywords if each.arg != "out"]
        source = next((each for each, value in operands if share_storage(call.target, value)), None)
    return offer("copy what is read first", followed_by(source))


CHECKS = [Overlapping]
