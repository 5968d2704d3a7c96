"""What a stack says about the module that is at work. Slow, so kept for rare events."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise
from types import FrameType
from typing import NamedTuple

from torch import Tensor, nn

from torchsan.trace.devices import is_capturing
from torchsan.trace.sites import USER, CallSite, Instruction, here, owners
from torchsan.trace.storage_records import StorageRecord, existing_record
from torchsan.trace.variables import FrameRef, variables_of

_MODULE_CALL = nn.Module._call_impl.__code__
_MODULE_ENTRY = nn.Module._wrapped_call_impl.__code__


def is_in_module_call(stack: Iterable[FrameType]) -> bool:
    """Whether a module's forward pass is running."""
    return any(frame.f_code is _MODULE_CALL for frame in stack)


class ModuleCall(NamedTuple):
    """One call of a module. It keeps neither the module nor the call's frame alive."""

    module_id: int
    site: CallSite
    frame: FrameRef


def outermost_module_call(stack: Iterable[FrameType]) -> ModuleCall | None:
    frames = [frame for frame in stack if frame.f_code is _MODULE_ENTRY]
    return ModuleCall(id(variables_of(frames[-1])["self"]), here(frames[-1]), FrameRef(frames[-1])) if frames else None


def innermost_module_id(stack: Iterable[FrameType]) -> int | None:
    return next((id(variables_of(frame)["self"]) for frame in stack if frame.f_code is _MODULE_ENTRY), None)


def running_module(stack: Iterable[FrameType]) -> str | None:
    """The innermost module, as `encoder.layers.3.act: ReLU(inplace=True)`, if a library's code is running for it."""
    chain: list[nn.Module] = []
    for frame in stack:
        if frame.f_code is _MODULE_CALL:
            chain.append(frame.f_locals["self"])
        elif not chain and owners[frame.f_code.co_filename] == USER:
            return None
    if not chain:
        return None
    names: list[str] = []
    for child, parent in pairwise(chain):
        name = next((name for name, module in parent.named_modules() if module is child), None)
        if name is None:
            break
        names.insert(0, name)
    # To describe itself, a module may read its weights.
    may_describe = not any(is_capturing(each.device) for each in chain[0].parameters(recurse=False))
    described = f"{type(chain[0]).__name__}({' '.join(chain[0].extra_repr().split()) if may_describe else '...'})"
    path = ".".join(filter(None, names))
    return f"{path}: {described}" if path else described


def calls_around_modules(stack: Iterable[FrameType]) -> list[Instruction]:
    """The user's call of the outermost running module, and the call of the function that made that one."""
    calls: list[Instruction] = []
    for frame in stack:
        if frame.f_code is _MODULE_CALL:
            calls.clear()
        elif len(calls) < 2 and owners[frame.f_code.co_filename] == USER:
            calls.append(Instruction(frame.f_code, frame.f_lasti))
    return calls


class HookArgument(NamedTuple):
    """The argument that a forward hook can replace by returning another: the output, or the inputs of a pre-hook."""

    at: Instruction
    """What the hook is doing."""
    parameter: str
    item: int | None
    """The position of the tensor in question, if the argument is a tuple."""


def hook_argument(stack: Iterable[FrameType], record: StorageRecord) -> HookArgument | None:
    """That argument, if a forward hook of the user's is running, and got a tensor on this storage in it."""
    hook = None
    for frame in stack:
        if frame.f_code is _MODULE_CALL:
            break
        if owners[frame.f_code.co_filename] == USER:
            hook = frame
    else:
        return None
    if hook is None or "result" not in (call := frame.f_locals):  # it is set only for a module that has hooks
        return None
    is_pre_hook = call["result"] is None
    value = call["args"] if is_pre_hook else call["result"]
    items = value if type(value) is tuple else [value]
    records = [existing_record(each) if isinstance(each, Tensor) else None for each in items]
    if record not in records:
        return None
    item = records.index(record) if items is value else None
    variables = hook.f_locals
    arguments = {id(variables.get(name)): name for name in hook.f_code.co_varnames[: hook.f_code.co_argcount]}
    if id(value) not in arguments or (is_pre_hook and id(call["kwargs"]) in arguments):  # that one returns a pair
        return None
    return HookArgument(Instruction(hook.f_code, hook.f_lasti), arguments[id(value)], item)
