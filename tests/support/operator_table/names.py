"""Lists the operators and layers of the installed PyTorch."""

import inspect

import torch
from support.operator_table import judgments

NAMESPACES = {
    "Tensor": torch.Tensor,
    "torch": torch,
    "F": torch.nn.functional,
    "init": torch.nn.init,
    "linalg": torch.linalg,
    "special": torch.special,
    "fft": torch.fft,
}
PREFIXED = ("linalg", "special", "fft")


def public_operators():
    """Yields each one's namespace, its name at run time, and the function or descriptor."""
    overridable = {id(each) for group in torch.overrides.get_overridable_functions().values() for each in group}
    for namespace, owner in NAMESPACES.items():
        for name in dir(owner):
            if name.startswith("_") and not name.startswith("_foreach_") and name not in judgments.SPECIAL_METHODS:
                continue
            value = getattr(owner, name)
            if namespace == "Tensor" or (
                inspect.isroutine(value) and _is_operator(namespace, name, value, overridable)
            ):
                yield namespace, f"{namespace}_{name}" if namespace in PREFIXED else name, value


def _is_operator(namespace, name, function, overridable):
    if name.endswith("__") or name.startswith(("sym_", "set_", "get_autocast", "is_autocast", "has_torch_function")):
        return False
    if namespace == "init":
        return name.endswith("_")
    if namespace == "F":
        return inspect.isbuiltin(function) or function.__module__ == "torch.nn.functional"
    is_native = hasattr(torch._C._VariableFunctions, name)
    return namespace in PREFIXED or is_native or id(function) in overridable or name in judgments.OTHER_FUNCTIONS


def public_layers():
    classes = {name: value for name, value in vars(torch.nn).items() if isinstance(value, type)}
    return {name: value for name, value in classes.items() if issubclass(value, torch.nn.Module)}
