"""Follows a tensor that is made of what could be sizes, up to its first use."""

from __future__ import annotations

import ast
import re
from typing import NamedTuple

import torch
from torch import Tensor

from torchsan.checks.base import related
from torchsan.checks.calls import only_makes_a_view, only_takes_the_shape
from torchsan.checks.errors import ErrorCheck
from torchsan.findings.finding import Related
from torchsan.kinds.shape_as_data import KIND, NEEDS_SHAPE, OVERWRITTEN, label_for
from torchsan.kinds.shape_as_data.cures import help_for, is_list_of_literals, may_be_reset_data
from torchsan.operators.families import FILLS
from torchsan.syntax.nodes import keyword_of, parent_of
from torchsan.syntax.operands import makes_parameter
from torchsan.syntax.running import node_of
from torchsan.trace import error_texts, torch_frames
from torchsan.trace.events import Call
from torchsan.trace.sites import CallSite, site_in, trail_of
from torchsan.trace.storage_records import StorageRecord, existing_record, record_of

_MOST_AXES = 8
_READS_NO_NUMBER = ("data=", "grad", "grad=", "grad_fn", "register_hook", "requires_grad_")
_SIZE_WORDS = re.compile(r"size|dims?\b|features|channels", re.IGNORECASE)


class _Constructor(NamedTuple):
    """A call that has made a tensor of a few positive integers."""

    site: CallSite
    node: ast.Call
    numbers: tuple[int, ...]
    is_list: bool


class ShapeAsData(ErrorCheck):
    """Reports such a constructor if the tensor's first use shows that the numbers were meant as its shape."""

    kind = KIND
    before_call_names = frozenset({"data="})
    after_call_names = frozenset({"Tensor", "new"})

    def after_call(self, call: Call) -> None:
        given = call.args[1:] if call.name == "new" else call.args
        node = node_of(call.site) if len(given) == 1 and _could_be_sizes(given[0]) and call.site.is_direct else None
        if not isinstance(node, ast.Call) or not node.args:
            return
        made = _Constructor(call.site, node, tuple(given[0]), isinstance(given[0], list))
        if _becomes_trained_parameter(node) and _is_named_like_a_shape(node.args[0]):
            self._report(made, [], is_hint=True)
        if (record := record_of(call.result)) is not None:
            record.listener_state[self] = made
            self.subscribe_to_reads(record)

    def _unread(self, tensor: object) -> _Constructor | None:
        record = existing_record(tensor) if isinstance(tensor, Tensor) else None
        return record.listener_state[self] if record is not None and self in record.read_listeners else None

    def before_call(self, call: Call) -> None:
        made = self._unread(call.receiver)
        if made and getattr(call.args[1], "shape", None) == made.numbers:
            self._report(made, related("written", "a tensor of that shape replaces it here", call.site))

    def on_read(self, call: Call, tensor: Tensor, record: StorageRecord) -> None:
        made: _Constructor = record.listener_state[self]
        if only_makes_a_view(call, record) or only_takes_the_shape(call) or call.name in _READS_NO_NUMBER:
            return
        self.unsubscribe_from_reads(record)
        if tensor is not call.target or tensor.numel() != len(made.numbers):
            return
        index = call.args[1] if call.name == "__setitem__" else None
        if call.name in FILLS or "out" in call.kwargs or _is_everything(index):
            is_hint = may_be_reset_data(made.node, node_of(call.site))
            self._report(made, related("written", OVERWRITTEN, call.site), is_hint=is_hint)
        elif call.name == "copy_" and getattr(call.args[-1], "shape", None) == made.numbers:
            self._report(made, related("written", NEEDS_SHAPE, call.site))
        elif isinstance(index, tuple) and len(index) > 1:
            self.subscribe_to_reads(record)  # it is about to fail

    def escaped(self, error: BaseException, call: Call | None = None) -> None:
        """The first use of the tensor has failed, for want of axes."""
        if not isinstance(error, RuntimeError | IndexError | ValueError) or not error_texts.is_wrong_shape(error):
            return
        trail = trail_of(error)
        tensors = call.tensors() if call else [torch_frames.tensor_being_initialized(frame) for frame, _ in trail[:1]]
        for made in map(self._unread, tensors):
            if not made or len(made.numbers) < 2 or self.reporter.has_explained(error):
                continue
            # Lists of data often meet a tensor of another shape. But nobody initialises data.
            argument, site = made.node.args[0], site_in(trail)
            may_be_data = made.is_list and call is not None
            if may_be_data and is_list_of_literals(argument):
                continue
            is_hint = may_be_data and not isinstance(argument, ast.List)
            is_read = call is not None and call.target is None
            help = help_for(made.node, node_of(site) if site else None, is_hint=is_hint, is_read=is_read)
            also = related("read", NEEDS_SHAPE, site)
            self.found(made.site, label_for(list(made.numbers)), also=also, help=help, error=error, is_hint=is_hint)

    def _report(self, made: _Constructor, also: list[Related], *, is_hint: bool = False) -> None:
        help = help_for(made.node, is_hint=is_hint)
        self.found(made.site, label_for(list(made.numbers)), also=also, help=help, is_hint=is_hint)


def _could_be_sizes(given: object) -> bool:
    """A list of one number is how old code makes a scalar, and `(1,)` has the same shape either way."""
    if not isinstance(given, tuple | list) or isinstance(given, torch.Size) or not 0 < len(given) <= _MOST_AXES:
        return False
    is_scalar = len(given) == 1 and isinstance(given, list)
    return all(type(each) is int and each > 0 for each in given) and not is_scalar and list(given) != [1]


def _is_named_like_a_shape(argument: ast.expr) -> bool:
    """An `anchor_size` may be something to learn; a `shape`, or `(out_features, in_features)`, is not."""
    text = ast.unparse(argument)
    return "shape" in text.lower() or (isinstance(argument, ast.Tuple) and _SIZE_WORDS.search(text) is not None)


def _becomes_trained_parameter(node: ast.AST) -> bool:
    outer = parent_of(node)
    if not makes_parameter(outer):
        return False
    return len(outer.args) == 1 and getattr(keyword_of(outer, "requires_grad"), "value", True) is True


def _is_everything(index: object) -> bool:
    return index is ... or (isinstance(index, slice) and index == slice(None))


CHECKS = [ShapeAsData]
