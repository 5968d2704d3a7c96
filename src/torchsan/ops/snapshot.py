"""A deep copy that also takes tensors with a graph."""

import copy
import gc
import types
from collections import Counter
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from torchsan.ops.eager import PLAIN_TYPES, is_plain

T = TypeVar("T")

# deepcopy shares these, so no tensor is copied through them.
_SHARED = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, types.CodeType, types.FrameType)


def snapshot(obj: T, keep_graph: bool = False) -> T:
    """An independent deep copy of `obj`: a tensor, module, optimizer, state dict, or anything that holds them.

        >>> weight = torch.ones(2, requires_grad=True)
        >>> snapshot({"activation": weight * 2})
        {'activation': tensor([2., 2.])}

    Unlike `copy.deepcopy`, it takes tensors that have a graph, and copies their values. Tensors that share memory
    in `obj` share memory in the copy. With `keep_graph=True`, every tensor that requires grad is cloned with its
    graph, so gradients flow from the copy back to the original.
    """
    return deep_copy(obj, keep_graph=keep_graph, compact=True)


def deep_copy(obj: T, *, keep_graph: bool, compact: bool) -> T:
    """`snapshot`. Without `compact`, a view keeps its strides, at the price of copying all that it is a view of."""
    memo = _Memo(_tensors_within(obj), keep_graph, compact)
    try:
        copied = copy.deepcopy(obj, memo)
    except TypeError as error:
        error.add_note(
            f"snapshot: obj, a {type(obj).__name__}, is or holds something that cannot be copied. "
            "Turn an iterator into a list first; leave out open files and locks with __getstate__."
        )
        raise
    if not keep_graph:  # TorchScript copies its parameters in C++, and leaves them linked to the originals
        for module in [part for part in memo.values() if isinstance(part, torch.jit.ScriptModule)]:
            for parameter in module.parameters():
                if not parameter.is_leaf:
                    parameter.detach_().requires_grad_()
    return copied


class _Memo(dict[Any, Any]):
    """deepcopy's table of finished copies, by `id`. It answers for a tensor before deepcopy tries to copy it.

    Copies are made only when asked for, since `__getstate__` may leave out much of what an object refers to.
    """

    def __init__(self, tensors: dict[int, Tensor], keep_graph: bool, compact: bool) -> None:
        super().__init__()
        self._tensors = tensors
        self._keep_graph = keep_graph
        self._compact = compact
        self._users = Counter(tensor.untyped_storage() for tensor in tensors.values() if is_plain(tensor))

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or (key in self._tensors and self._is_ours(self._tensors[key]))

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401 (this is get)

    def __missing__(self, key: int) -> Tensor:
        tensor = self._tensors[key]
        if self._keep_graph and tensor.requires_grad:
            with torch.inference_mode(False), torch.enable_grad():
                copied = self[key] = tensor.clone()
        else:
            copied = self[key] = self._without_graph(tensor)
            if tensor.is_leaf and tensor.grad is not None:
                copied.grad = copy.deepcopy(tensor.grad, self)
        for name in vars(tensor).keys() - vars(copied).keys():  # a subclass has cloned its own
            vars(copied)[name] = copy.deepcopy(vars(tensor)[name], self)
        return copied

    def _is_ours(self, tensor: Tensor) -> bool:
        """A subclass knows best how to copy itself, unless a graph is involved."""
        if is_lazy(tensor):
            return False
        return type(tensor) in PLAIN_TYPES or not tensor.is_leaf or (self._keep_graph and tensor.requires_grad)

    def _without_graph(self, tensor: Tensor) -> Tensor:
        values = tensor.detach()
        # deepcopy copies each storage once, however many tensors lie in it.
        copied = copy.deepcopy(values, self) if is_plain(tensor) and self._needs_storage(tensor) else values.clone()
        if isinstance(tensor, torch.nn.Parameter):
            return torch.nn.Parameter(copied, tensor.requires_grad)
        return copied.requires_grad_() if tensor.is_leaf and tensor.requires_grad else copied

    def _needs_storage(self, tensor: Tensor) -> bool:
        storage = tensor.untyped_storage()
        expanded = tensor.nbytes > storage.nbytes()
        return self._users[storage] > 1 or expanded or (not self._compact and tensor.nbytes < storage.nbytes())


def _tensors_within(obj: object) -> dict[int, Tensor]:
    seen: dict[int, Any] = {}
    pending = [obj]
    while pending:
        item = pending.pop()
        if id(item) in seen or isinstance(item, _SHARED):
            continue
        seen[id(item)] = item
        if isinstance(item, Tensor):
            pending += vars(item).values()
            if not is_lazy(item) and item.is_leaf:
                pending.append(item.grad)
        else:
            pending += gc.get_referents(item)
    return {key: item for key, item in seen.items() if isinstance(item, Tensor)}
