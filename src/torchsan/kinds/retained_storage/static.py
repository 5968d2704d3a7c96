"""Finds `torch.save` of a small slice of a tensor whose shape the source gives."""

import ast
from collections import Counter
from collections.abc import Iterator
from math import prod
from typing import Any

from torchsan.kinds.retained_storage import KIND, Facts, is_wasteful_to_save
from torchsan.kinds.retained_storage.cures import save_help, sizes_label
from torchsan.lint.rule import FunctionText, Rule
from torchsan.lint.tracking import inside
from torchsan.lint.values import AstNode, Const, DictValue, ListValue, Number, Tensor, Value
from torchsan.syntax.containers import Access
from torchsan.syntax.operands import items_of

_ITEM_SIZES = {"bool": 1, "float16": 2, "bfloat16": 2, "float32": 4, "float64": 8, "int": 8}


class SavedViews(Rule):
    """Looks at each value that `torch.save` is given."""

    kind = KIND

    @classmethod
    def may_fire(cls, function: FunctionText) -> bool:
        return "torch.save(" in function.text

    def before_torch_save(self, value: Value, node: AstNode) -> None:
        users = Counter(each.storage for each in inside(value) if isinstance(each, Tensor))
        members = list(_members(value))
        sizes = [_sizes(each) if isinstance(each, Tensor) and users[each.storage] == 1 else None for _, each in members]
        known = [each for each in sizes if each]
        if len(known) < len(members):
            return  # any other member may be the rest of the storage, or far larger
        view_bytes, storage_bytes = sum(view for view, _ in known), sum(storage for _, storage in known)
        if is_wasteful_to_save(view_bytes, storage_bytes):
            point = self.state.point(node)
            parts = [part for (part, _), (view, storage) in zip(members, known, strict=True) if view < storage]
            facts = Facts(is_saved=True, parts=parts, view_bytes=view_bytes, storage_bytes=storage_bytes)
            advice = save_help(point.code, point.linked_node, parts)
            self.found(point, sizes_label(view_bytes, storage_bytes), facts=facts, help=[advice])


def _members(value: Value) -> Iterator[tuple[list[Access], Value]]:
    """The value, or the members of a dict, list or tuple, each with the way to it. Constants are left out."""
    items: dict[Any, Value]
    if isinstance(value, DictValue):
        container, items = "dict", value.entries
    elif isinstance(value, ListValue) and value.exact:
        container, items = "tuple" if value.is_tuple else "list", dict(enumerate(value.values))
    else:
        yield [], value
        return
    for key, item in items.items():
        if not isinstance(item, Const | Number):
            yield [Access(key=key, container=container, has_only_tensors=False)], item


def _sizes(tensor: Tensor) -> tuple[int, int] | None:
    """The bytes of the tensor's elements and of the tensor that it is a slice of, if the source gives both."""
    base, index = tensor.sliced or (tensor, ast.Tuple([]))
    shape = [size for size in base.shape or () if size is not None]
    if not base.shape or len(shape) < len(base.shape) or base.is_partial or base.expanded:
        return None
    kept = list(shape)
    for axis, item in enumerate(items_of(index)):
        if axis >= len(shape) or (length := _length(item, shape[axis])) is None:
            return None
        kept[axis] = length
    item_size = _ITEM_SIZES.get(base.dtype or "float32", 4)
    return prod(kept) * item_size, prod(shape) * item_size


def _length(item: ast.expr, size: int) -> int | None:
    """How many of an axis's positions one item of a basic index takes."""
    try:
        if isinstance(item, ast.Slice):
            start, stop, step = (ast.literal_eval(each or "None") for each in (item.lower, item.upper, item.step))
            return len(range(size)[start:stop:step])
        return 1 if type(ast.literal_eval(item)) is int else None
    except (ValueError, TypeError):
        return None


RULES = [SavedViews]
