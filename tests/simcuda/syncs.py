"""Counts the calls that would make the host wait for a GPU, and says which of them are torchsan's."""

import collections
import contextlib
import ctypes
import dis
import os
import sys

from simcuda.loading import PATCHES_FILENAME, native

_Listener = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_char_p)
_CALL_WITH_STAR = dis.opmap["CALL_FUNCTION_EX"]


@contextlib.contextmanager
def recording(ops=False, capture=False):
    """Gives a Counter of (kind, operator, torchsan's "file:line" or None for the program's own call).

    The kind is "sync", or with `ops` also "op" for each kernel. With `capture` a sync raises, as it does while a CUDA
    graph is captured. Blocks do not nest.
    """
    seen = collections.Counter()

    @_Listener
    def listener(kind, name):
        if ops or kind == b"sync":
            seen[kind.decode(), name.decode(), _torchsan_line(sys._getframe().f_back)] += 1

    native().set_listener(listener)
    native().set_capturing(capture)
    try:
        yield seen
    finally:
        native().set_capturing(False)
        native().set_listener(None)


@contextlib.contextmanager
def busy():
    """Inside, the devices finish only the work that the host waits for.

    Until then `query()` is False, and a non-blocking copy to the host leaves its target as it was.
    """
    native().set_busy(True)
    try:
        yield
    finally:
        native().set_busy(False)


def _folder(package):
    return os.path.dirname(sys.modules[package].__file__) + os.sep


def _torchsan_line(frame):
    if "torchsan" not in sys.modules:
        return None
    while frame and frame.f_code.co_filename.startswith((_folder("torch"), PATCHES_FILENAME)):
        frame = frame.f_back
    if not frame or not frame.f_code.co_filename.startswith(_folder("torchsan")):
        return None
    if frame.f_code.co_code[frame.f_lasti] == _CALL_WITH_STAR:  # `f(*args, **kwargs)` passes the program's call on
        return None
    return f"{frame.f_code.co_filename.removeprefix(_folder('torchsan'))}:{frame.f_lineno}"
