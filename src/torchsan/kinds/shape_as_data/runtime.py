"""shape-as-data: `torch.Tensor((2, 3))` holds the numbers 2 and 3, and was meant to have that shape."""

from __future__ import annotations

import ast
import re
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchsan.checks.base import related
from torchsan.checks.calls import only_makes_a_view, only_takes_the_shape
from torchsan.checks.errors import ErrorCheck
from torchsan.kinds.shape_as_data import KIND
from torchsan.operators.families import FILLS
from torchsan.syntax.help import offer, quote
from torchsan.syntax.nodes import callee_of, keyword_of, parent_of
from torchsan.syntax.operands import operands_of
from torchsan.syntax.running import node_of
from torchsan.trace import error_texts, torch_frames
from torchsan.trace.events import Call
from torchsan.trace.sites import CallSite, site_in, trail_of
from torchsan.trace.storage_records import StorageRecord, existing_record, record_of

_SIZE_WORDS = re.compile(r"shape|size|dims?\b|features|channels", re.IGNORECASE)


class _Made(NamedTuple):
    site: CallSite
    numbers: tuple[int, ...]


class ShapeAsData(ErrorCheck):
    kind = KIND
    before_call_names = frozenset({"data="})
    after_call_names = frozenset({"Tensor", "new"})

    def after_call(self, call: Call) -> None:
        numbers = call.args[-1] if len(call.args) == 1 + (call.name == "new") else None
        if not isinstance(numbers, tuple | list) or isinstance(numbers, torch.Size) or not 0 < len(numbers) <= 8:
            return
        if not all(type(each) is int and each > 0 for each in numbers) or list(numbers) == [1]:
            return
        node = node_of(call.site) if call.site.is_direct else None
        if not isinstance(node, ast.Call) or not node.args:
            return
        if isinstance(numbers, list) and not _may_list_sizes(node.args[0]):
            return
        made = _Made(call.site, tuple(numbers))
        if _is_plainly_a_shape(node.args[0]) and _is_trained(node):
            self._report(made)
        elif (record := record_of(call.result)) is not None:
            record.listener_state[self] = made
            self.subscribe_to_reads(record)

    def _unread(self, tensor: object) -> _Made | None:
        record = existing_record(tensor) if isinstance(tensor, Tensor) else None
        return record.listener_state[self] if record is not None and self in record.read_listeners else None

    def before_call(self, call: Call) -> None:
        if (made := self._unread(call.receiver)) and getattr(call.args[1], "shape", None) == made.numbers:
            self._report(made, "it is replaced here by a tensor of that shape", call.site)

    def on_read(self, call: Call, tensor: Tensor, record: StorageRecord) -> None:
        made: _Made = record.listener_state[self]
        if only_makes_a_view(call, record) or only_takes_the_shape(call):
            return
        if call.name in ("requires_grad_", "data="):
            return
        self.unsubscribe_from_reads(record)
        if tensor is not call.target or tensor.numel() != len(made.numbers):
            return
        if call.name in FILLS or "out" in call.kwargs or _fills_by_index(call):
            self._report(made, "these numbers are overwritten here, unread", call.site)
        elif call.name == "copy_" and call.args[-1].shape == made.numbers != tensor.shape:
            self._report(made, "this expects a tensor of that shape", call.site)
        elif call.name == "__setitem__" and _axes_in(call.args[1]) > 1:
            self.subscribe_to_reads(record)  # it is about to fail

    def escaped(self, error: BaseException, call: Call | None = None) -> None:
        """The first use of the tensor has failed, for want of axes."""
        if not isinstance(error, RuntimeError | IndexError | ValueError) or not error_texts.is_wrong_shape(error):
            return
        trail = trail_of(error)
        tensors = call.tensors() if call else [torch_frames.tensor_being_initialized(frame) for frame, _ in trail[:1]]
        for tensor in tensors:
            made = self._unread(tensor)
            if made and len(made.numbers) > 1 and not self.reporter.has_explained(error):
                self._report(made, "this expects a tensor of that shape", site_in(trail), error)

    def _report(self, made: _Made, use: str = "", used_at: CallSite | None = None, error: Any = None) -> None:
        site, numbers = made
        node = node_of(site)
        assert isinstance(node, ast.Call)
        maker = f"{quote(operands_of(node)[0])}.new_empty" if callee_of(node) == "new" else "torch.empty"
        source = f"{maker}({quote(node.args[0])})"
        self.found(
            site,
            f"this has shape [{len(numbers)}] and holds {list(numbers)}",
            message=f"`{quote(node.func)}` takes this shape as the tensor's data",
            also=related("written" if error is None else "read", use, used_at),
            help=[offer(f"for a tensor of shape {list(numbers)}, yet to be filled", source)],
            error=error,
        )


def _may_list_sizes(argument: ast.expr) -> bool:
    """A list is how people write data, unless it is named as sizes or is made of variables."""
    if not isinstance(argument, ast.List):
        return _SIZE_WORDS.search(ast.unparse(argument)) is not None
    return len(argument.elts) > 1 and not all(isinstance(each, ast.Constant) for each in argument.elts)


def _is_plainly_a_shape(argument: ast.expr) -> bool:
    """An `anchor_size` may be something to learn; a `shape`, or `(out_features, in_features)`, is not."""
    text = ast.unparse(argument)
    return "shape" in text.lower() or (isinstance(argument, ast.Tuple) and _SIZE_WORDS.search(text) is not None)


def _is_trained(node: ast.AST) -> bool:
    parent = parent_of(node)
    flag = keyword_of(parent, "requires_grad")
    return callee_of(parent) == "Parameter" and len(parent.args) == 1 and getattr(flag, "value", True) is True


def _fills_by_index(call: Call) -> bool:
    index = call.args[1] if call.name == "__setitem__" else None
    return index is ... or (isinstance(index, slice) and index == slice(None))


def _axes_in(index: object) -> int:
    return len(index) if isinstance(index, tuple) else 1


CHECKS = [ShapeAsData]
