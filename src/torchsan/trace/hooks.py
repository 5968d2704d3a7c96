"""This thread's stack of saved-tensor hooks. PyTorch runs only the top pair, so ours must wrap whatever goes on it."""

from __future__ import annotations

import _thread
import copy
import re
import threading
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from enum import Enum, auto
from functools import cache
from queue import SimpleQueue
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchsan.trace import faults, hook_stack, threads, tracer
from torchsan.trace.dispatch_mode import leave_sensitive_node
from torchsan.trace.events import thread
from torchsan.trace.private import (
    C,
    is_custom,
    root_of,
    running_node,
    sequence_number,
    sequence_number_of,
    type_in_messages,
    unobserved,
)
from torchsan.trace.storage_records import existing_record
from torchsan.trace.tensor_refs import TensorRef

VERSION_ERROR = "one of the variables needed for gradient computation has been modified by an inplace operation"

TensorTypeAndAttributes = tuple[type[Tensor], dict[str, Any]]


class Role(Enum):
    """What a pair of saved-tensor hooks that is not torchsan's is for."""

    CUSTOM = auto()
    CHECKPOINT = auto()
    """Drops what it is given; its unpack runs the forward again."""
    RECOMPUTATION = auto()
    """Collects what that second forward saves."""


class Pair(NamedTuple):
    """A pack hook and an unpack hook that the program or PyTorch has pushed."""

    pack: Callable[[Tensor], Any]
    unpack: Callable[[Any], Tensor]

    @property
    def role(self) -> Role:
        if getattr(self.pack, "__module__", None) != "torch.utils.checkpoint":
            return Role.CUSTOM
        roles = {"_checkpoint_hook": Role.CHECKPOINT, "_recomputation_hook": Role.RECOMPUTATION}
        return roles.get(self.pack.__qualname__.partition(".")[0], Role.CUSTOM)


class Application(ABC):
    """Follows one call of a custom Function, from the moment that it is made."""

    @abstractmethod
    def stop(self) -> None:
        """Forward has returned or raised."""

    @abstractmethod
    def finish(self, ctx: Any, args: tuple[Any, ...], result: Any) -> None:
        """The ctx is complete. Autograd has yet to save its tensors, and to move the versions of the dirty ones."""


class Hooks(ABC):
    """torchsan's own saved-tensor hooks, which `undo/` implements. They run the program's `inner` pair, if any."""

    inner: Pair | None = None
    made_by: MakeHooks | None = None
    """Set where a scope put them on the stack. The others stand for hooks that the program has pushed."""

    @property
    @abstractmethod
    def protects(self) -> bool: ...

    @abstractmethod
    def pack(self, tensor: Tensor) -> Any: ...

    @abstractmethod
    def unpack(self, packed: Any) -> Tensor: ...

    @abstractmethod
    def around(self, inner: Pair) -> Hooks:
        """Hooks that do our job and run these too."""

    @abstractmethod
    def rehook(self, packed: Any, pair: Pair) -> bool:
        """Hand one save over to these hooks, and say whether that could be done."""

    @abstractmethod
    def applying(self, function: type) -> Application | None:
        """A custom Function's forward is about to run under these hooks."""

    @abstractmethod
    def pushed(self) -> None:
        """The program has pushed the hooks that these run."""

    @abstractmethod
    def popped(self) -> None:
        """It has popped them, or our block has ended first."""


MakeHooks = Callable[[Hooks | Pair | None], Hooks]
"""Takes the hooks that are on top, and gives those to go above them."""


class _ThreadState(threading.local):
    """What this thread's hooks remember from one call to the next."""

    def __init__(self) -> None:
        self.suspended: list[Hooks] = []
        """Our hooks that belong on the stack, but are off it while PyTorch forbids hooks."""
        self.originals: list[Tensor | TensorTypeAndAttributes | None] | None = None
        self.unpacked: deque[weakref.ref[Tensor]] = deque(maxlen=4)
        """The last inputs that were unpacked for a backward which is itself recorded."""


_state = _ThreadState()


def top() -> Hooks | Pair | None:
    pair = hook_stack.top()
    if pair is None:
        return _state.suspended[0] if _state.suspended else None
    owner = getattr(pair[0], "__self__", None)
    return owner if isinstance(owner, Hooks) else Pair(*pair)


def is_protecting() -> bool:
    ours = top()
    return isinstance(ours, Hooks) and ours.protects


def has_foreign_pair() -> bool:
    """Whether a save would run hooks that are not ours."""
    on_top = top()
    return isinstance(on_top, Pair) or (on_top is not None and on_top.inner is not None)


def push(hooks: Hooks) -> None:
    if hook_stack.is_enabled():
        hook_stack.push(hooks.pack, hooks.unpack)
    else:
        _state.suspended.insert(0, hooks)


def add(make: MakeHooks) -> None:
    """Put a scope's hooks on the stack."""
    below = top()
    hooks = make(below)
    hooks = copy.copy(hooks) if hooks is below else hooks
    hooks.made_by = make
    push(hooks)


def remove(make: MakeHooks) -> None:
    """Take them off again, wherever they are in it."""
    if suspended := [each for each in _state.suspended if each.made_by is make]:
        _state.suspended.remove(suspended[0])
        return
    above = []
    while (each := top()) is not None and hook_stack.top():
        hook_stack.pop()
        if isinstance(each, Hooks) and each.made_by is make:
            break
        above.append(each)
    for each in reversed(above):
        hook_stack.push(each.pack, each.unpack)
        if isinstance(each, Hooks) and not each.made_by:
            each.popped()


def unwrap() -> None:
    """After our last scope: leave the program's hooks on the stack as it pushed them, without ours around them."""
    own = []
    while isinstance(ours := top(), Hooks) and ours.inner and hook_stack.top():
        hook_stack.pop()
        own.append(ours.inner)
    for pair in reversed(own):
        hook_stack.push(*pair)


def push_foreign(pack: Callable[[Tensor], Any], unpack: Callable[[Any], Tensor]) -> None:
    hooks: Hooks | Pair = Pair(pack, unpack)
    with faults.caught(faults.report_or_raise):
        if isinstance(ours := top(), Hooks):
            hooks = ours.around(Pair(pack, unpack))
    hook_stack.push(hooks.pack, hooks.unpack)
    if isinstance(hooks, Hooks):
        with faults.caught(faults.report_or_raise):
            hooks.pushed()


def pop_foreign() -> None:
    """Take the program's newest hooks off. A generator or a coroutine may do that inside a block that began later."""
    above: list[MakeHooks] = []
    while hook_stack.top() and isinstance(ours := top(), Hooks) and ours.made_by:
        above.append(ours.made_by)
        hook_stack.pop()
    try:
        leaving = top()
        hook_stack.pop()
        if isinstance(leaving, Hooks):
            with faults.caught(faults.report_or_raise):
                leaving.popped()
    finally:
        for make in reversed(above):
            add(make)


def rehooking(original: Callable[..., None]) -> Callable[..., None]:
    """Wraps `SavedTensor.register_hooks`. Raises AttributeError where PyTorch does not show what a save holds."""
    C._autograd.SavedTensor.data  # noqa: B018

    def register_hooks(self: Any, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]) -> None:
        ours = getattr(getattr(self, "unpack_hook", None), "__self__", None)
        if not isinstance(ours, Hooks) or not ours.rehook(self.data, Pair(pack_hook, unpack_hook)):
            original(self, pack_hook, unpack_hook)

    return register_hooks


def suspend() -> None:
    """Take our own hooks off for a torch.func transform, which refuses to run under any."""
    while hook_stack.top() and isinstance(ours := top(), Hooks) and not ours.inner:
        hook_stack.pop()
        _state.suspended.append(ours)


def resume() -> None:
    """Put back what `suspend` took off."""
    while _state.suspended:
        push(_state.suspended.pop())


def is_input(tensor: Tensor) -> bool:
    """Whether a tensor that is being saved existed before the saving node. To keep an output itself would leak it."""
    node: Any = root_of(tensor).grad_fn
    if node is None:
        return True
    if is_custom(node) and thread.call is None:
        return False  # it may be the very Function that is saving
    if not thread.first_sequence_number <= sequence_number_of(node) < sequence_number():
        return True
    # Another thread's node may have the number of one of ours.
    if threads.in_backward and any(node in caller.older_nodes for caller in threads.engine_callers()):
        return True
    return node in thread.given_nodes


def after_unpack(is_protected: bool) -> None:
    """To be called after each unpack."""
    if torch.is_grad_enabled() and thread.call is None:
        thread.first_sequence_number = sequence_number()  # what backward now saves of older nodes is an input
    if not is_protected and tracer.current().own_modes:  # the node's hooks would go untraced too
        leave_sensitive_node()


def note_original(original: Tensor | TensorTypeAndAttributes | None) -> None:
    """Say which object the tensor being unpacked would be without hooks, or its class and attributes."""
    if _state.originals is not None:
        _state.originals.append(original)
    elif (
        torch.is_grad_enabled() and isinstance(original, Tensor) and root_of(original) is original and original.grad_fn
    ):
        _state.unpacked.append(TensorRef(original))


def original_of(tensor: Tensor) -> Tensor:
    """Under hooks, a backward formula gets a new object for an input, whose `grad_fn` will not follow a later write."""
    if not _state.unpacked or root_of(tensor) is not tensor or tensor.grad_fn is None:
        return tensor
    record = existing_record(tensor)
    for reference in _state.unpacked:
        original = reference()
        if original is None or record is None or existing_record(original) is not record:
            continue
        if original.grad_fn is tensor.grad_fn and original.output_nr == tensor.output_nr:
            return original
    return tensor


def with_originals(unpack_all: Callable[[], tuple[Tensor | None, ...]]) -> tuple[Tensor | None, ...]:
    """Without hooks, `ctx.saved_tensors` gives the very inputs, with their attributes and `.grad`. Keep that so."""
    outer, originals = _state.originals, list[Tensor | TensorTypeAndAttributes | None]()
    _state.originals = originals
    try:
        tensors = unpack_all()
    finally:
        _state.originals = outer
    if len(originals) != sum(each is not None for each in tensors):
        return tensors
    originals.reverse()
    with faults.caught(faults.report):
        return tuple(None if each is None else _as_original(each, originals.pop()) for each in tensors)
    return tensors


def _as_original(tensor: Tensor, original: Tensor | TensorTypeAndAttributes | None) -> Tensor:
    if not isinstance(original, tuple):
        return tensor if original is None else original
    kind, attributes = original
    if type(tensor) is Tensor and kind is not Tensor and not issubclass(kind, torch.nn.Parameter):
        tensor = tensor.as_subclass(kind)
    tensor.__dict__ = attributes | vars(tensor)
    return tensor


def version_error(tensor: Tensor, expected: int, output: int | None, operation: str | None) -> RuntimeError:
    """The error of the version check that hooks switch off, in PyTorch's own words."""
    if output is None:
        node, output = tensor.grad_fn, tensor.output_nr
    else:
        node = running_node()
    name = node.name() if node is not None else None
    if tensor.grad_fn is None and name == "torch::autograd::CopySlices" and operation:
        name = operation.title().replace("_", "") + "Backward0"
    if name and _names_forward_operators():
        name = re.sub(r"Backward(?:0|(\d*))$", r"\1", name)
    shape = tensor._nested_tensor_size() if tensor.is_nested and tensor.layout is torch.strided else list(tensor.shape)
    kind = type_in_messages(tensor)
    origin = f", which is output {output} of {name}," if name else ""
    hint = (
        "the backtrace further above shows the operation that failed to compute its gradient. "
        "The variable in question was changed in there or anywhere later. Good luck!"
        if torch.is_anomaly_enabled()
        else _sample_error().partition("Hint: ")[2]
    )
    return RuntimeError(
        f"{VERSION_ERROR}: [{kind} {shape}]{origin} is at version {tensor._version}; "
        f"expected version {expected} instead. Hint: {hint}"
    )


def _names_forward_operators() -> bool:
    return "ExpBackward" not in _sample_error()


@cache
def _sample_error() -> str:
    """How this PyTorch words the error. A new thread has no hooks."""
    messages: SimpleQueue[str] = SimpleQueue()

    def provoke() -> str:
        try:
            with unobserved(), torch.enable_grad():
                result = torch.ones(1, device="cpu", requires_grad=True).exp()
                result.detach().zero_()
                result.grad_fn._saved_result  # type: ignore[union-attr]  # noqa: B018
        except Exception as error:
            return str(error).partition("\n")[0]
        return ""

    with torch.autograd.set_detect_anomaly(False):
        # Not `threading`, whose threads inherit our scopes. Its tensors are freed before we go on, and perhaps exit.
        _thread.start_new_thread(lambda: messages.put(provoke()), ())
        return messages.get()
