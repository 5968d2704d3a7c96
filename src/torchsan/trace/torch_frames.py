"""Recognises PyTorch's own Python functions on the stack, by the names of their files, functions and variables."""

from __future__ import annotations

import os
from collections.abc import Iterator
from itertools import islice
from types import FrameType
from typing import Any

from torchsan.trace.sites import TORCH_FOLDER, USER, CallSite, Instruction, frames, owners
from torchsan.trace.variables import variables_of

_OPTIMIZERS = os.path.join(TORCH_FOLDER, "optim", "")
_DISTRIBUTIONS = os.path.join(TORCH_FOLDER, "distributions", "")
_ACTIVATIONS = {os.path.join(TORCH_FOLDER, "nn", "modules", name) for name in ("activation.py", "dropout.py")}
_INIT = os.path.join(TORCH_FOLDER, "nn", "init.py")
_FRAMES_OF_A_MODULE_CALL = 2
_FRAMES_OF_AN_EVENT = 10
_SERIALIZING = ("_reduce_ex_internal", "save_file")  # pickle of a tensor, and safetensors


def is_in_state_dict(site: CallSite) -> bool:
    """Whether `Module.state_dict` made the call."""
    return site.library is not None and site.library.code.co_name == "_save_to_state_dict"


def is_in_vector_to_parameters(site: CallSite) -> bool:
    return site.library is not None and site.library.code.co_name == "vector_to_parameters"


def is_in_to_empty(site: CallSite) -> bool:
    """Whether `Module.to_empty` made the call."""
    return site.library is not None and "to_empty" in site.library.code.co_qualname


def is_in_pytorch(site: CallSite) -> bool:
    """Whether a layer or another part of PyTorch made the call."""
    return (site.library or site).code.co_filename.startswith(TORCH_FOLDER)


def is_in_optimizer(site: CallSite) -> bool:
    return site.library is not None and site.library.code.co_filename.startswith(_OPTIMIZERS)


def is_inside_step() -> bool:
    """Whether an optimizer's `step` is running, as it is while it calls its closure."""
    return any(frame.f_code.co_filename.startswith(_OPTIMIZERS) for frame in frames())


def is_in_distribution(site: CallSite) -> bool:
    return site.library is not None and site.library.code.co_filename.startswith(_DISTRIBUTIONS)


def is_in_activation_or_dropout(site: CallSite) -> bool:
    return site.library is not None and site.library.code.co_filename in _ACTIVATIONS


def is_module_called_directly(site: CallSite) -> bool:
    """Whether the user's line called the running module itself, with no container or hook between."""
    assert site.library is not None
    callers = frames()
    next(frame for frame in callers if frame.f_code is site.library.code)
    nearest = islice(callers, _FRAMES_OF_A_MODULE_CALL + 1)
    return site.library.code.co_name == "forward" and any(frame.f_code is site.code for frame in nearest)


def outermost_module_call() -> Instruction | None:
    """The user's line that began the running forward pass. None if no module is being called."""
    found, is_in_module = None, False
    for frame in frames():
        if frame.f_code.co_name == "_call_impl" and _is_torch(frame):
            is_in_module = True
        elif is_in_module and owners[frame.f_code.co_filename] == USER:
            found, is_in_module = Instruction(frame.f_code, frame.f_lasti), False
    return found


def is_converting(site: CallSite) -> bool:
    """Whether a module's `to` or its like made the call."""
    return is_in_pytorch(site) and site.library is not None and site.library.code.co_name == "_apply"


def is_serializing() -> bool:
    """Whether this thread is pickling a tensor, as `torch.save` does, or writing a safetensors file."""
    return any(frame.f_code.co_name in _SERIALIZING for frame in frames())


def distribution_being_sampled() -> Any:
    """The outermost of PyTorch's distributions whose `sample` is running, if one's is."""
    found = None
    for frame in frames():
        if frame.f_code.co_name == "sample" and frame.f_code.co_filename.startswith(_DISTRIBUTIONS):
            found = variables_of(frame).get("self")
    return found


def objects_being_saved() -> Iterator[object]:
    """The argument of each `torch.save` that is running on this thread."""
    for frame in frames():
        if frame.f_code.co_name == "save" and _is_torch(frame):
            yield frame.f_locals.get("obj")


def datasets_being_fetched() -> Iterator[object]:
    """The dataset of each DataLoader that is loading or collating a batch on this thread."""
    for frame in frames():
        if frame.f_code.co_name == "fetch" and _is_torch(frame):
            yield getattr(variables_of(frame).get("self"), "dataset", None)


def is_initializing() -> bool:
    """Whether a function of `torch.nn.init` has made the running call."""
    return any(frame.f_code.co_filename == _INIT for frame in islice(frames(), _FRAMES_OF_AN_EVENT))


def tensor_being_initialized(frame: FrameType) -> object | None:
    """The argument of the function of `torch.nn.init` that runs in this frame."""
    return frame.f_locals.get("tensor") if _is_torch(frame) else None


def _is_torch(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(TORCH_FOLDER)
