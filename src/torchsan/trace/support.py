"""Whether this PyTorch has the names that torchsan cannot do without. Versions are never compared."""

from functools import cache
from typing import Any

import torch

TESTED = "2.6.0 to 2.16.0"

# Where a row has several names, any one of them will do.
_NEEDED = (
    ("_C.DisableTorchFunction",),
    ("_C.DispatchKey",),
    ("_C.DispatchKeySet",),
    ("_C.StorageBase",),
    ("_C.TensorBase",),
    ("_C._ForceDispatchKeyGuard",),
    ("_C._FunctionBase",),
    ("_C._InferenceMode",),
    ("_C._are_functorch_transforms_active",),
    ("_C._autograd._get_sequence_nr",),
    ("_C._autograd._pop_saved_tensors_default_hooks",),
    ("_C._autograd._push_saved_tensors_default_hooks",),
    ("_C._autograd._unsafe_set_version_counter",),
    ("_C._current_autograd_node",),
    ("_C._current_graph_task_id",),
    ("_C._dynamo.eval_frame.set_code_exec_strategy", "_C._dynamo.eval_frame.skip_code"),
    ("_C._get_function_stack_at",),
    ("_C._get_tracing_state",),
    ("_C._is_tracing",),
    ("_C._len_torch_dispatch_stack",),
    ("_C._len_torch_function_stack",),
    ("_C._pop_torch_function_stack",),
    ("_C._push_on_torch_function_stack",),
    ("_C._set_grad_enabled",),
    ("_C._storage_Use_Count",),
    ("accelerator",),
    ("utils._python_dispatch._disable_current_modes",),
)


class UnsupportedTorch(RuntimeError):
    """This PyTorch lacks something that watching or protecting a program needs."""

    def __init__(self, reason: str) -> None:
        super().__init__(
            f"torchsan cannot watch or protect a program under torch {torch.__version__}: {reason}. "
            f"It is tested with torch {TESTED}."
        )
        self.reason = reason


class TracerSettingError(UnsupportedTorch):
    """The environment asks for a way of tracing that does not exist."""

    def __init__(self, reason: str) -> None:
        RuntimeError.__init__(self, reason)
        self.reason = reason


def find(name: str) -> Any:
    """The attribute of `torch` with this dotted name, or None."""
    found: Any = torch
    for part in name.split("."):
        found = getattr(found, part, None)
    return found


@cache
def require_support() -> None:
    for names in _NEEDED:
        if not any(find(name) is not None for name in names):
            raise UnsupportedTorch(f"torch.{names[0]} is missing")
