"""Calls into Linux that Python 3.11 has no function for."""

import ctypes
import os
from functools import cache

O_PATH = getattr(os, "O_PATH", 0)  # other systems import this file too


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: int | str | bytes | None) -> int:
    """Call a function of the C library, and raise OSError if it fails. Bytes are passed as a pointer to them."""
    encoded = [os.fsencode(each) if isinstance(each, str) else each for each in arguments]
    converted = [ctypes.c_long(each) if isinstance(each, int) else each for each in encoded]
    result: int = getattr(_libc(), function)(*converted)
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{function}: {os.strerror(number)}")
    return result


def prctl(option: int, first: int, second: int | bytes = 0) -> None:
    call("prctl", option, first, second, 0, 0)
