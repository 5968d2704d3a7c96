"""Loads the native library just before the program's own `import torch`."""

import ctypes
import os
import sys
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path

LIBRARY_VARIABLE = "SIMCUDA_LIBRARY"
PATCHES_FILENAME = "<simcuda/torch_cuda.py>"
SITE = str(Path(__file__).with_name("site"))

_is_installed = False


def install():
    """Give this process, and the Python processes that it starts, the stand-in device. Builds it if need be."""
    global _is_installed
    if _is_installed:
        return
    if "torch" in sys.modules:
        raise RuntimeError("the stand-in CUDA device must be installed before torch is imported")
    if LIBRARY_VARIABLE not in os.environ:
        from simcuda.compiler import build

        os.environ[LIBRARY_VARIABLE] = str(build())
    search_path = [each for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each]
    if SITE not in search_path:
        os.environ["PYTHONPATH"] = os.pathsep.join([SITE, *search_path])
    sys.meta_path.insert(0, _TorchFinder())
    _is_installed = True


def is_installed():
    return _is_installed


@cache
def native():
    """The native library."""
    if not _is_installed:
        raise RuntimeError("the stand-in CUDA device is not installed: mark the test `simcuda`")
    library = ctypes.CDLL(os.environ[LIBRARY_VARIABLE])
    library.live_bytes.restype = library.peak_bytes.restype = ctypes.c_size_t
    library.stop_log.restype = ctypes.c_char_p
    library.start()
    return library


def _patch_torch_cuda():
    # Under its real file name, torchsan would take this code for the user's own, and blame its lines.
    source = Path(__file__).with_name("torch_cuda.py").read_text()
    names = {"__name__": "torch.cuda"}
    exec(compile(source, PATCHES_FILENAME, "exec"), names)
    names["patch"]()


class _TorchFinder:
    def find_spec(self, name, path, target=None):
        if name != "torch":
            return None
        spec = PathFinder.find_spec(name)
        execute = spec.loader.exec_module

        def exec_module(module):
            native()  # PyTorch looks for CUDA once, while it is imported
            execute(module)
            _patch_torch_cuda()

        spec.loader.exec_module = exec_module
        return spec
