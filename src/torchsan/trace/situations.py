"""The facts about a call that are cheap enough to ask each time, as the bits of an integer.

A listener that has backed off from a call site still gets the calls there that have one of the facts that it has named.
This runs for every write, so it uses plain loops and plain integers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from torch import Tensor
from torch.nn import Parameter

from torchsan.trace.events import is_spelt_in_place
from torchsan.trace.storage_records import RECORD, existing_record

SAVED = 1
"""The storage of the target, or else of the first operand, may have a live save."""
REQUIRES_GRAD = 2
"""Some operand does."""
ALIASED = 4
"""Another operand is on that storage."""
INDEX_ARRAY = 8
"""The index of an assignment has a list, an array or a tensor with an axis, so it may repeat."""
FOLLOWED = 16
"""Somebody has subscribed to that storage."""
FOLLOWED_SOURCE = 32
"""Somebody has subscribed to the reads of another operand."""
UNUSUAL = 64
"""The target is no plain tensor, or an operand is a subclass, so the call may write elsewhere too."""
COPY = 128
"""After the call: the result is a tensor, and no view of the first operand."""
NEW_NODES = 256
"""After the call: it has added to autograd's graph."""

ANY = 2 * NEW_NODES - 1
UNKNOWN_OPERANDS = ANY & ~COPY & ~NEW_NODES
"""For operands that cannot be looked at, everything is taken to hold."""

_PLAIN = frozenset({Tensor, Parameter})
_NO_TENSORS = frozenset({int, float, bool, slice, type(None), type(...), str})
_NEWEST_ITEMS = 3


def reader_for(name: str, *, writes: bool) -> Callable[[tuple[Any, ...], dict[str, Any]], int]:
    """The function that gives the facts from before such a call."""
    if name == "__setitem__":
        return _of_assignment
    if not writes:
        return _of_read
    return _of_operands if is_spelt_in_place(name) else _of_keyword_write


def _of_assignment(args: tuple[Any, ...], kwargs: dict[str, Any]) -> int:
    target, index, values = args
    if type(index) is not int:
        for each in index if type(index) is tuple else (index,):
            if type(each) not in _NO_TENSORS:
                return _of_operands(args, kwargs) | (INDEX_ARRAY if _has_an_axis(index) else 0)
    return _of_operands((target, values), kwargs)


def _has_an_axis(index: Any) -> bool:
    for each in index if type(index) is tuple else (index,):
        if type(each) not in _NO_TENSORS and getattr(each, "ndim", None) != 0:
            return True
    return False


def _of_keyword_write(args: tuple[Any, ...], kwargs: dict[str, Any]) -> int:
    if kwargs.get("out") is None:
        return _of_operands(args, kwargs)
    others = {name: value for name, value in kwargs.items() if name != "out"} if len(kwargs) > 1 else {}
    return _of_operands((kwargs["out"], *args), others)


def _of_read(args: tuple[Any, ...], kwargs: dict[str, Any]) -> int:
    """Of a list to be joined, the newest items stand for all."""
    return _of_operands(args[0][-_NEWEST_ITEMS:] if args and type(args[0]) in (list, tuple) else args, kwargs)


def _of_operands(args: Sequence[Any], kwargs: dict[str, Any]) -> int:
    if not args or type(first := args[0]) not in _PLAIN:
        return _of_several(args, kwargs) if args and type(args[0]) in (list, tuple) else UNKNOWN_OPERANDS
    try:
        storage = first.untyped_storage()
    except RuntimeError:  # sparse tensors and functorch's wrappers have none
        return UNKNOWN_OPERANDS
    facts = REQUIRES_GRAD if first.requires_grad else 0
    if (record := storage.__dict__.get(RECORD)) is not None:
        if record.guard() is not None or record.has_former_saves or record.shares_version_with:
            facts |= SAVED
        if record.write_listeners or record.read_listeners or record.call_listeners:
            facts |= FOLLOWED
    for each in (*args[1:], *kwargs.values()) if kwargs else args[1:]:
        if type(each) not in _NO_TENSORS:
            facts |= _of_other(each, storage)
    return facts


def _of_several(args: Sequence[Any], kwargs: dict[str, Any]) -> int:
    """For a list of targets. Other lists have an item for each, as in a foreach call."""
    facts, lists = UNUSUAL, []
    for each in (*args, *kwargs.values()):
        if type(each) in (list, tuple) and len(each) == len(args[0]):
            lists.append(each)
        else:
            facts |= _of_other(each, None)
    for operands in zip(*lists, strict=True):
        facts |= _of_operands(operands, {})
    return facts


def _of_other(operand: Any, storage: object) -> int:
    if type(operand) in _PLAIN:
        try:
            own = operand.untyped_storage()
        except RuntimeError:
            return UNKNOWN_OPERANDS
        facts = (ALIASED if own is storage else 0) | (REQUIRES_GRAD if operand.requires_grad else 0)
        record = own.__dict__.get(RECORD)
        return facts | FOLLOWED_SOURCE if record is not None and record.read_listeners else facts
    facts = UNKNOWN_OPERANDS if isinstance(operand, Tensor) else 0
    if isinstance(operand, list | tuple):
        for each in operand:
            if type(each) not in _NO_TENSORS:
                facts |= _of_other(each, storage)
    return facts


def of_result(result: Any, args: tuple[Any, ...]) -> int:
    if not args:
        return COPY if isinstance(result, Tensor) else 0
    source = args[0]
    if result is source or (type(result) is Tensor and result._base is source):
        return 0
    if type(result) is not Tensor or type(source) not in _PLAIN:
        return COPY if isinstance(result, Tensor) else 0
    try:
        return 0 if result.untyped_storage() is source.untyped_storage() else COPY
    except RuntimeError:
        return COPY


def is_read_eagerly(args: Iterable[Any], kwargs: dict[str, Any]) -> bool:
    """Whether somebody wants every read of some operand. When in doubt, they do."""
    for each in (*args, *kwargs.values()) if kwargs else args:
        if type(each) in _PLAIN:
            if (record := existing_record(each)) is not None and record.eager_readers:
                return True
        elif type(each) in (list, tuple):
            if is_read_eagerly(each, {}):
                return True
        elif type(each) not in _NO_TENSORS and isinstance(each, Tensor | list | tuple | dict):
            return True
    return False
