"""Asks about, or brings forward, the slow import of torch.compile's front end. Importing this imports no torch."""

import importlib
import sys

_COMPILER = "torch._dynamo"


def compiler_is_loaded() -> bool:
    return _COMPILER in sys.modules


def load_compiler() -> None:
    importlib.import_module(_COMPILER)
