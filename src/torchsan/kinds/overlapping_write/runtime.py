"""The target of a write overlaps itself or the source, whether PyTorch notices or not."""

import ast
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from torchsan.checks.base import Reporter, related
from torchsan.checks.elements import Elements
from torchsan.checks.errors import ErrorCheck, Failure
from torchsan.findings.finding import Related
from torchsan.kinds.overlapping_write import KIND, Facts
from torchsan.kinds.overlapping_write.cures import (
    EXPANDED_HERE,
    EXPANDING,
    expansion_help,
    indices_of,
    inputs_help,
    sources_of,
)
from torchsan.kinds.overlapping_write.expanded import (
    Part,
    Parts,
    expanded_axes,
    expansion_of,
    note_expansion,
    picks_part,
    share_storage,
)
from torchsan.operators import Write, in_place_names, operator, plain_name
from torchsan.operators.families import MATRIX_PRODUCTS
from torchsan.regions.overlap import contains, overlaps, overlaps_itself
from torchsan.regions.region import Region
from torchsan.syntax.running import node_of
from torchsan.trace import error_texts, situations
from torchsan.trace.devices import SyncBudget
from torchsan.trace.events import ANY_WRITING_CALL, Call, tensors_in
from torchsan.trace.listeners import AT_FIRST, EVERY_TIME, FIRST_CALLS, Interest
from torchsan.trace.private import unobserved
from torchsan.trace.sites import CallSite, Instruction
from torchsan.trace.storage_records import ViewSpec, record_of

_LARGEST_COMPARED = 2**20
_BASIC_INDICES = int, slice, type(None), type(...)
_WINDOWING = frozenset({"as_strided", "unfold"})
"""Their results may overlap themselves without a stride of 0."""
_BROADCASTING = EXPANDING | {"broadcast_tensors", "meshgrid"}
_TAKING_ROWS = frozenset({"__getitem__", "narrow", "select", "unbind"})
_WRITES_NO_ELEMENT = in_place_names(lambda row: row.write is Write.METADATA)


class Overlapping(ErrorCheck):
    """Explains PyTorch's errors about overlap, and looks at each of the user's writes for what PyTorch lets pass."""

    kind = KIND
    before_call_names = frozenset({ANY_WRITING_CALL})
    after_call_names = _TAKING_ROWS | _BROADCASTING | _WINDOWING

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(reporter)
        self._parts = Parts()
        self._has_windows = False
        self._syncs = SyncBudget()
        self._counted: object = None
        """The identity of the running call, if it has its finding already."""
        self._refused: dict[Instruction, Instruction | None] = {}
        """For each line whose write PyTorch has refused, where the target was expanded."""

    def interest_in(self, name: str, site: CallSite) -> Interest | None:
        if not site.is_direct or name in _WRITES_NO_ELEMENT:
            return None
        if name in self.after_call_names:
            return EVERY_TIME if name in _BROADCASTING else AT_FIRST
        if name == "__setitem__" and isinstance(node_of(site), ast.AugAssign):
            return AT_FIRST  # `x[i] += v` always ends by storing a view of its target
        return Interest(FIRST_CALLS, situations.ALIASED)

    def after_call(self, call: Call) -> None:
        if call.name in _TAKING_ROWS:
            if self._parts.note(call):
                self.keep_listening()
        elif call.name in _BROADCASTING:
            note_expansion(call, self)
        else:
            self._has_windows = True

    def before_call(self, call: Call) -> None:
        target, self._counted = call.target, None
        if not isinstance(target, Tensor):
            return
        if expanded_axes(target):
            self.keep_listening()
            if picks_part(call, target, self._syncs):
                self._report_part(call, Part(ViewSpec.of(target), None))
        elif part := self._parts.of(target):
            self._report_part(call, part)
        elif self._has_windows and not target.is_contiguous():
            self._check_windows(call, target)
        sources = call.args[2:] if call.name == "__setitem__" else call.args
        for source in (*sources, *[value for name, value in call.kwargs.items() if name != "out"]):
            if (source is not target or "out" in call.kwargs) and share_storage(target, source):
                self._check_source(call, target, source)

    def call_failed(self, call: Call, error: Exception) -> None:
        # `load_state_dict` catches the error and raises a new one, which no longer tells the target.
        if error_texts.overlap(error):
            self._refused[call.site.instruction] = expansion_of(next(tensors_in(call.target), None), self)
        super().call_failed(call, error)

    def explain(self, failure: Failure) -> None:
        overlap = error_texts.overlap(failure.error)
        if overlap is None:
            return
        if overlap.is_expanded:
            label = "several positions of the target are one piece of memory"
            also, help = _expansion_details(failure.site, self._refused.get(failure.site.instruction))
        else:
            label = "a source or an index shares memory with the target"
            also, help = [], _inputs_help(failure.site, failure.call)
        self.found(
            failure.site,
            label,
            also=also,
            help=[help],
            module=failure.module,
            facts=Facts(is_expanded=overlap.is_expanded),
            error=failure.error,
            count=int(failure.call is None or self._counted != _identity_of(failure.call)),
        )

    def _is_new(self, call: Call) -> bool:
        """Whether this call needs a finding. If its line has one, the call is counted, but only once."""
        counted, self._counted = self._counted, _identity_of(call)
        return counted != self._counted and not self.counts_repeat(call.site)

    def _report_part(self, call: Call, part: Part) -> None:
        if not self._is_new(call):
            return
        region = part.whole.region
        axis = next(axis for axis, stride in enumerate(region.strides) if not stride and region.shape[axis] > 1)
        also, help = _expansion_details(call.site, expansion_of(call.target, self))
        self.found(
            call.site,
            f"this changes every position along axis {axis} of {part.whole}",
            also=also + related("created", "a part of the expanded tensor is taken here", part.taken_at),
            help=[help],
            facts=Facts(is_expanded=True),
        )

    def _check_windows(self, call: Call, target: Tensor) -> None:
        if not _goes_by_element(plain_name(call.name)) or record_of(target) is None:
            return
        if overlaps_itself(Region.of(target)) and self._is_new(call):
            self.found(
                call.site,
                f"the windows of this {ViewSpec.of(target)} overlap, so some elements are written more than once",
                help=["write to a `.clone()` of the windows; to add them up, use `index_add_` or `F.fold`"],
                facts=Facts(is_expanded=True),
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
            # `addmm(c, a, b, out=c)` reads `c` element by element.
            is_summand = name.startswith(("add", "badd")) and not call.is_in_place and source is call.receiver
            is_hazard = _is_hazard("add" if is_summand else name, target, source)
        if is_hazard and self._is_new(call):
            elements = Elements.of_region(Region.of(source), ViewSpec.of(target))
            self.found(
                call.site,
                f"the source overlaps {elements}",
                help=[_inputs_help(call.site, call)],
                picture=elements.picture,
                facts=Facts(is_expanded=False),
            )


def _identity_of(call: Call) -> object:
    return id(call), id(call.site), call.visit  # a later call may get the same address


def _parts_of(index: object) -> tuple[object, ...]:
    return index if isinstance(index, tuple) else (index,)


def _goes_by_element(name: str) -> bool:
    return name == "copy" or (operator(name).is_pointwise and name not in ("fill", "masked_fill"))


def _is_hazard(name: str, target: Tensor, source: Tensor) -> bool:
    written = Region.of(target)
    return _is_hazard_between(name, written, written if source is target else Region.of(source))


@lru_cache(maxsize=1024)
def _is_hazard_between(name: str, written: Region, read: Region) -> bool:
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


def _expansion_details(write: CallSite, expansion: Instruction | None) -> tuple[list[Related], str]:
    """The related place and the help."""
    help = expansion_help(node_of(expansion) if expansion else None, node_of(write))
    return related("created", EXPANDED_HERE, expansion), help


def _inputs_help(site: CallSite, call: Call | None) -> str:
    write = node_of(site)
    if call is None or not site.is_direct:
        return inputs_help([], write)
    values: dict[int | str, object] = dict([*enumerate(call.args), *call.kwargs.items()])
    inputs: list[tuple[ast.expr, object]] = [(node, values.get(key)) for key, node in sources_of(write).items()]
    if call.name == "__setitem__":
        inputs += zip(indices_of(write), _parts_of(call.args[1]), strict=False)
    return inputs_help([node for node, value in inputs if share_storage(call.target, value)], write)


CHECKS = [Overlapping]
