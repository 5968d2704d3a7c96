"""Find, explain and remove PyTorch's in-place, view and copy bugs.

The names in `__all__` and `torchsan.nn` are the interface; every other module is private.
Each name loads on first use, so that importing torchsan does not import torch.

PYTEST_DONT_REWRITE: or else pytest, which loads our plugin, warns under `torchsan run -m pytest`.
"""

from importlib import import_module as _import_module

TYPE_CHECKING = False  # importing `typing` would slow every start of the command line
if TYPE_CHECKING:
    from typing import Any

    from torchsan import nn
    from torchsan.checks.frozen import frozen
    from torchsan.checks.session import watch
    from torchsan.ops.add_n import add_n
    from torchsan.ops.at import at
    from torchsan.ops.conv import conv1d, conv2d, conv3d
    from torchsan.ops.overlaps import overlaps
    from torchsan.ops.probe import probe
    from torchsan.ops.select import index_select, swap
    from torchsan.ops.snapshot import snapshot
    from torchsan.profiling import compare
    from torchsan.undo.protection import protect

__version__ = "0.1.0"

__all__ = [
    "add_n",
    "at",
    "compare",
    "conv1d",
    "conv2d",
    "conv3d",
    "frozen",
    "index_select",
    "nn",
    "overlaps",
    "probe",
    "protect",
    "snapshot",
    "swap",
    "watch",
]

_HOMES = {
    "add_n": "ops.add_n",
    "at": "ops.at",
    "compare": "profiling",
    "conv1d": "ops.conv",
    "conv2d": "ops.conv",
    "conv3d": "ops.conv",
    "frozen": "checks.frozen",
    "index_select": "ops.select",
    "overlaps": "ops.overlaps",
    "probe": "ops.probe",
    "protect": "undo.protection",
    "snapshot": "ops.snapshot",
    "swap": "ops.select",
    "watch": "checks.session",
}


def load_ipython_extension(shell: "Any") -> None:
    """`%load_ext torchsan`: watch every later cell, and add `%%protect` and `%%flow`."""
    _import_module("torchsan.plugins.ipython").load(shell)


def unload_ipython_extension(shell: "Any") -> None:
    """`%unload_ext torchsan`: leave the shell and PyTorch as they were."""
    _import_module("torchsan.plugins.ipython").unload(shell)


def __getattr__(name: str) -> object:
    if name == "nn":
        return _import_module("torchsan.nn")
    if name not in _HOMES:
        raise AttributeError(f"module 'torchsan' has no attribute {name!r}")
    value = globals()[name] = getattr(_import_module(f"torchsan.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
