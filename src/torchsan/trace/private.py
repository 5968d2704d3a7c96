"""Small tools made of PyTorch's private names."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, reduce, wraps
from operator import or_
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, UntypedStorage
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from torchsan.trace.introspection import root_of as root_of
from torchsan.trace.support import find, require_support

require_support()

C: Any = torch._C
Function = Callable[..., Any]
F = TypeVar("F", bound=Function)

no_torch_function: Callable[[], Any] = C.DisableTorchFunction
sequence_number: Callable[[], int] = C._autograd._get_sequence_nr
"""The number that this thread's next autograd node will get."""
is_jit_tracing: Callable[[], bool] = C._is_tracing
"""While TorchScript traces, to look at a shape leaves a mark in the trace."""
count_function_modes: Callable[[], int] = C._len_torch_function_stack
count_dispatch_modes: Callable[[], int] = C._len_torch_dispatch_stack
running_node: Callable[[], Any] = C._current_autograd_node
backward_id: Callable[[], int] = C._current_graph_task_id
"""Tells the running backward pass from all others."""


def _key_set(*names: str) -> Any:
    return reduce(or_, (C.DispatchKeySet(getattr(C.DispatchKey, name)) for name in names))


_disable_current_modes = find("utils._python_dispatch._disable_current_modes")
_USUALLY_ON = _key_set("BackendSelect", "ADInplaceOrView")
_USUALLY_OFF = _key_set(*(name for name in dir(C.DispatchKey) if name.startswith("Autocast")))


class unobserved:
    """For torchsan's own tensor work: no mode, transform, tracer or hook sees it, and it makes ordinary tensors."""

    __slots__ = ("_guards",)

    def __enter__(self) -> None:
        guards = no_torch_function(), C._InferenceMode(False), C._ForceDispatchKeyGuard(_USUALLY_ON, _USUALLY_OFF)
        self._guards = (_disable_current_modes(), *guards) if count_dispatch_modes() else guards
        for guard in self._guards:
            guard.__enter__()
        C._set_grad_enabled(False)  # leaving the inference guard restores it

    def __exit__(self, *_: object) -> None:
        for guard in reversed(self._guards):
            guard.__exit__(None, None, None)


_frames = C._dynamo.eval_frame
_HAS_STRATEGIES = hasattr(_frames, "set_code_exec_strategy")
CALLER = 1 if _HAS_STRATEGIES else 2
"""For `sys._getframe`, in a function that is `never_compiled`."""


def _skip(function: F, callees: str) -> F:
    if _HAS_STRATEGIES:
        strategy = _frames._FrameExecStrategy(_frames._FrameAction.SKIP, getattr(_frames._FrameAction, callees))
        _frames.set_code_exec_strategy(function.__code__, strategy)
    else:
        _frames.skip_code(function.__code__)
    return function


def uncompiled_wrapper(function: F) -> F:
    """Keep torch.compile off this function, but not off the code that it wraps."""
    return _skip(function, "DEFAULT")


def never_compiled(function: F) -> F:
    """Keep torch.compile off this function and all that it calls, when it runs between two compiled graphs."""
    if _HAS_STRATEGIES:
        return _skip(function, "SKIP")

    @uncompiled_wrapper
    @wraps(function)
    def with_compiler_off(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return function(*args, **kwargs)
        compiler = _frames.set_eval_frame(None)
        try:
            return function(*args, **kwargs)
        finally:
            _frames.set_eval_frame(compiler)

    return cast(F, with_compiler_off)


def is_in_backward() -> bool:
    return backward_id() != -1


def at_end_of_backward(callback: Callable[[], None]) -> None:
    """What the callback raises comes out of the running backward call."""
    torch.autograd.Variable._execution_engine.queue_callback(callback)


def dispatch_modes() -> list[Any]:
    """This thread's dispatch modes, outermost first."""
    return [C._get_dispatch_stack_at(at) for at in range(count_dispatch_modes())]


def has_own_dispatch(tensor: Tensor) -> bool:
    """Whether its class has a `__torch_dispatch__`."""
    return bool(tensor._python_dispatch)  # type: ignore[attr-defined]


def version_of(tensor: Tensor) -> int:
    return -1 if tensor.is_inference() else int(tensor._version)


def share_version(a: Tensor, b: Tensor) -> bool:
    """Whether a write through one moves the version of the other. Only trying it tells."""
    version = version_of(a)
    if version < 0 or version != version_of(b):
        return False
    try:
        _set_version(a, version + 1)
        return version_of(b) != version
    finally:
        _set_version(a, version)


def _set_version(tensor: Tensor, version: int) -> None:
    if _SETS_MANY_VERSIONS:
        C._autograd._unsafe_set_version_counter((tensor,), (version,))
    else:
        C._autograd._unsafe_set_version_counter(tensor, version)


def _sets_many_versions() -> bool:
    try:
        C._autograd._unsafe_set_version_counter((), ())
    except TypeError:
        return False
    return True


_SETS_MANY_VERSIONS = _sets_many_versions()


def grad_fn_of(tensor: Tensor) -> Any:
    """For a view of written memory, its base's: asking the view would rebuild its node, which can raise or show."""
    return (root_of(tensor) if version_of(tensor) else tensor).grad_fn


def type_in_messages(tensor: Tensor) -> str:
    """How PyTorch's errors name a tensor's type: the oldest types by their Python names, and the rest as in C++."""
    scalar = torch.empty(0, dtype=tensor.dtype, device="cpu").type().rpartition(".")[2].removesuffix("Tensor")
    backend = C._dispatch_key_for_device(tensor.device.type)
    if tensor.is_mkldnn or tensor.is_sparse:
        backend = ("Mkldnn" if tensor.is_mkldnn else "Sparse") + backend
    is_old = scalar in ("Byte", "Char", "Double", "Float", "Half", "Int", "Long", "Short")
    return (
        str(tensor.type()) if is_old and backend.removeprefix("Sparse") in ("CPU", "CUDA") else f"{backend}{scalar}Type"
    )


def holders_of(tensor: Tensor) -> int:
    """How many references PyTorch itself holds: views, graphs."""
    return int(tensor._use_count())  # type: ignore[attr-defined]


def tensors_on(storage: UntypedStorage) -> int:
    """How many tensors use this storage."""
    return int(C._storage_Use_Count(storage._cdata)) - _idle_count()


@cache
def _idle_count() -> int:
    storage = UntypedStorage(1, device="cpu")
    return int(C._storage_Use_Count(storage._cdata))


def _objects_count_as_users() -> bool:
    tensor = torch.empty(1, device="cpu")
    before = C._storage_Use_Count(C._storage_address(tensor))
    tensor.untyped_storage().__dict__["mark"] = True
    return bool(C._storage_Use_Count(C._storage_address(tensor)) > before)


with unobserved():
    _OBJECTS_COUNT = hasattr(C, "_storage_address") and _objects_count_as_users()


def is_untouched(tensor: Tensor) -> bool:
    """Whether Python has surely never had this tensor's storage, as with most of an operator's own scratch space.

    To ask for the storage would change that, and keep autograd from reusing it.
    """
    try:
        return _OBJECTS_COUNT and type(tensor) is Tensor and C._storage_Use_Count(C._storage_address(tensor)) == 1
    except RuntimeError:  # it has none
        return False


def as_parameter(tensor: Tensor, requires_grad: bool) -> Tensor:
    """A Parameter on the same memory, made without the constructor that checks listen to."""
    return Tensor._make_subclass(torch.nn.Parameter, tensor, requires_grad)


def is_custom(node: Any) -> bool:
    """Whether the node's backward is written in Python."""
    return isinstance(node, C._FunctionBase)


def is_in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def sequence_number_of(node: Any) -> int:
    """Its number among the nodes of the thread that made it."""
    return int(node._sequence_nr())


def will_run(node: Any) -> bool:
    """Whether the backward pass under way needs this node, which is no leaf's. `inputs=` can leave it out."""
    return bool(C._will_engine_execute_node(node))


def was_freed(node: Any) -> bool:
    """Whether a backward has released what this node saved. Some nodes hide their saves; those never seem freed."""
    for name in dir(node):
        if name.startswith("_raw_saved_"):
            try:
                saved = getattr(node, name)
                if isinstance(saved, tuple):
                    continue
                if not hasattr(saved, "data"):
                    _probe(node, name)
                elif saved.data is None:  # else unpacking would run hooks
                    getattr(node, name.removeprefix("_raw"))
            except RuntimeError as error:
                if "freed" in str(error):
                    return True
    return False


HIDDEN_SAVE = object()


def packed_saves(node: Any) -> list[Any]:
    """What the pack hooks gave for the node's live saves, or HIDDEN_SAVE for each in older releases.

    The node of a write to a view shows none.
    """
    found = []
    for name in dir(node):
        if name.startswith("_raw_saved_"):
            with suppress(RuntimeError):  # they were freed
                saved = getattr(node, name)
                if isinstance(saved, tuple):
                    found += [getattr(each, "data", HIDDEN_SAVE) for each in saved]
                elif hasattr(saved, "data"):
                    found.append(saved.data)
                elif _has_hooks(node, name):
                    found.append(HIDDEN_SAVE)
    return [each for each in found if each is not None]


def _probe(node: Any, name: str) -> None:
    """Try to hook a save. In older releases, only the error tells that it is freed or has hooks."""
    key = f"torchsan{name}"
    try:
        getattr(node, name).register_hooks(Tensor.detach, Tensor.detach)
    except RuntimeError as error:
        if key not in node.metadata or "freed" in str(error):  # else its hooks are from an earlier try
            raise
    node.metadata[key] = True


def _has_hooks(node: Any, name: str) -> bool:
    """While torchsan watches, a live save without hooks is a Python number."""
    try:
        _probe(node, name)
    except RuntimeError as error:
        return "already been set" in str(error)
    return False


def is_base_held(view: Tensor) -> bool:
    """Whether any Python object refers to the tensor that this one is a view of."""
    return view._base is not None and sys.getrefcount(view._base) > _references_to_idle_base()


@cache
def _references_to_idle_base() -> int:
    with unobserved():
        view = torch.empty(2, device="cpu")[:1]
        return sys.getrefcount(view._base)


def view_restriction(tensor: Tensor) -> str:
    """Why autograd forbids writes to this view: MULTI_OUTPUT_NODE, NO_GRAD_MODE and so on; DEFAULT if it does not."""
    return str(C._autograd._get_creation_meta(tensor).name) if tensor._base is not None else "DEFAULT"


def operation_of(node_name: str) -> str:
    """The user's word for an autograd node: `relu` for `ReluBackward0`."""
    name, builtin = re.subn(r"Backward\d+$", "", node_name.rpartition("::")[2])
    if builtin:
        return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower().removeprefix("native_")
    return name.removesuffix("Backward")
