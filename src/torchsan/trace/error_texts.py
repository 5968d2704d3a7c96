"""Reads facts out of the texts of PyTorch's errors, which have no types or fields of their own to tell them apart.

Each pattern covers the wordings of all supported releases. tests/trace/test_torch_names.py provokes every one.
"""

from __future__ import annotations

import math
import re
from typing import Literal, NamedTuple

# Writes that autograd refuses

ViewOrigin = Literal["split", "no_grad", "hook", "function"]

_VIEW_WRITE = re.compile(r"(is being|has been) modified inplace")


class LeafWrite(NamedTuple):
    """Autograd has refused a write to a leaf that requires grad, or to a view of one."""

    is_view: bool


class ViewWrite(NamedTuple):
    """Autograd has refused a write to a view whose history it cannot rewrite."""

    origin: ViewOrigin
    is_base_written: bool
    """Whether the write went to the base earlier, and PyTorch objects only now, at the view's next use."""


def leaf_write(error: BaseException) -> LeafWrite | None:
    text = str(error)
    if "leaf Variable that requires grad is being used" not in text:
        return None
    return LeafWrite(is_view="a view of a leaf" in text)


def view_write(error: BaseException) -> ViewWrite | None:
    text = str(error)
    if "view" not in text or not _VIEW_WRITE.search(text):
        return None
    return ViewWrite(_view_origin(text), is_base_written="has been modified" in text)


def _view_origin(text: str) -> ViewOrigin:
    if "returns multiple views" in text:
        return "split"
    if "no_grad mode" in text or "inference mode" in text:
        return "no_grad"
    return "hook" if "BackwardHookFunction" in text else "function"


def is_out_with_grad(error: BaseException) -> bool:
    """Whether a call with `out=` was refused because one of its tensors requires grad."""
    return "with out=... arguments don't support" in str(error)


def is_inference_write(error: BaseException) -> bool:
    return "Inplace update to inference tensor" in str(error)


class Overlap(NamedTuple):
    """PyTorch has refused a write because two elements involved lie at the same address."""

    is_expanded: bool
    """Whether the target overlaps itself. If not, it overlaps an argument."""


def overlap(error: BaseException) -> Overlap | None:
    text = str(error)
    if not re.search(r"refers? to a single memory location", text):
        return None
    return Overlap(is_expanded="more than one element" in text)


# Graphs

_VERSIONS = re.compile(r"\[[\w.]+ \[([\d, ]*)\]\].* is at version (\d+); expected version (\d+)")


class VersionMismatch(NamedTuple):
    """Backward has found a saved tensor at another version than the one that it was saved at."""

    numel: int
    saved: int
    current: int


def is_saved_overwritten(error: BaseException) -> bool:
    return "modified by an inplace operation" in str(error)


def version_mismatch(error: BaseException) -> VersionMismatch | None:
    """The size and the versions of the saved tensor that backward found overwritten."""
    match = _VERSIONS.search(str(error)) if is_saved_overwritten(error) else None
    if match is None:
        return None
    numel = math.prod(int(length) for length in match[1].split(",") if length)
    return VersionMismatch(numel, saved=int(match[3]), current=int(match[2]))


def is_from_compiler(error: BaseException) -> bool:
    return type(error).__module__.startswith(("torch._dynamo", "torch._inductor"))


def is_freed_graph(error: BaseException) -> bool:
    return "backward through the graph a second time" in str(error)


def is_root_without_graph(error: BaseException) -> bool:
    return "does not require grad and does not have a grad_fn" in str(error)


def is_unused_input(error: BaseException) -> bool:
    """Whether `autograd.grad` was asked for the gradient of a tensor that the graph does not reach."""
    return "appears to not have been used in the graph" in str(error)


def is_nonleaf_deepcopy(error: BaseException) -> bool:
    return "support the deepcopy protocol" in str(error)


def is_about_writes_or_graphs(error: BaseException) -> bool:
    """Whether it is one of the errors above, whose cause may lie long before the line that raises."""
    tests = (
        *(leaf_write, view_write, is_out_with_grad, is_inference_write, overlap),
        *(is_saved_overwritten, is_freed_graph, is_root_without_graph, is_unused_input, is_nonleaf_deepcopy),
    )
    return isinstance(error, RuntimeError) and any(test(error) for test in tests)


# Shapes and indices

_WRONG_SHAPE = re.compile(r"too many indices|cannot be multiplied|size mismatch|must be a matrix|dimension")
_NOT_A_TENSOR = re.compile(r"(\w+)\(\): argument '(index|indices|mask|input|target)'.* must be Tensor, not ([\w.]+)")
_NO_OVERLOAD = re.compile(r"(\w+)\(\) received an invalid combination of arguments - got \((.*?)\), but")
_NOT_A_TUPLE = re.compile(r"argument 'indices'.* must be tuple of Tensors")
_NOT_IN_BRACKETS = re.compile(r"are valid indices \(got ([\w.]+)\)")
_WRONG_LABELS = re.compile(r"expected (target dtype to be|scalar type) Long")
_WRONG_INDEX = re.compile(
    r"Expected dtype int[\w/ ]+ for index|Expected a long tensor for index|dtype of indices should be Long"
    r"|argument #\d 'indices' to have (one of the following scalar types|scalar type)|only applicable to index tensor"
    r"|tensors used as indices must be"
)
_WRONG_MASK = re.compile(r"only supports boolean masks|expected BoolTensor for mask")


class NotATensor(NamedTuple):
    """A parameter that can hold an index, a mask or labels was given something other than a tensor."""

    function: str
    parameter: str
    given: str


class NoOverload(NamedTuple):
    """No signature of a function fits its arguments."""

    function: str
    types: tuple[str, ...]
    """Those of the positional arguments, without a method's receiver."""
    keywords: dict[str, str]


def is_wrong_shape(error: BaseException) -> bool:
    return _WRONG_SHAPE.search(str(error)) is not None


def not_a_tensor(error: BaseException) -> NotATensor | None:
    match = _NOT_A_TENSOR.search(str(error))
    return NotATensor(*match.groups()) if match else None


def no_overload(error: BaseException) -> NoOverload | None:
    match = _NO_OVERLOAD.search(str(error))
    if match is None:
        return None
    arguments = match[2].split(", ")
    keywords = dict(each.split("=", 1) for each in arguments if "=" in each)
    return NoOverload(match[1], tuple(each for each in arguments if "=" not in each), keywords)


def needs_tuple_of_indices(error: BaseException) -> bool:
    return _NOT_A_TUPLE.search(str(error)) is not None


def needs_integer_bounds(error: BaseException) -> bool:
    """Whether a bound of a slice is no integer. Python says the same of lists."""
    return "slice indices must be integers" in str(error)


def type_refused_in_brackets(error: BaseException) -> str | None:
    match = _NOT_IN_BRACKETS.search(str(error))
    return match[1] if match else None


def is_wrong_label_dtype(error: BaseException) -> bool:
    """This holds only for an error from a loss, since other operations use the same words for any operand."""
    return _WRONG_LABELS.search(str(error)) is not None


def is_wrong_index_dtype(error: BaseException) -> bool:
    return _WRONG_INDEX.search(str(error)) is not None


def is_wrong_mask_dtype(error: BaseException) -> bool:
    return _WRONG_MASK.search(str(error)) is not None
