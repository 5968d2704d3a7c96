"""Tells the user's own code from that of libraries, since a report points at a line that the user can change."""

import os
import re
import sys
from functools import cache
from importlib.machinery import PathFinder

from torchsan.source.paths import absolute, is_inside, is_pseudo

_TYPED_IN = re.compile(r"<(string|stdin|stdin-\d+|console|input|python-input-.*|ipython-input-.*|doctest .*)>")
_INSTALLED = re.compile(r"site-packages|dist-packages|torchinductor_.*")

_claimed: set[str] = set()


@cache
def is_user_code(filename: str) -> bool:
    """Whether the code with this `co_filename` is the user's: not installed, not generated, not ours."""
    if is_pseudo(filename):
        return _TYPED_IN.fullmatch(filename) is not None
    path = _real(filename)
    if is_inside(path, *_claimed):
        return True
    if any(_INSTALLED.fullmatch(part) for part in path.split(os.sep)[:-1]):
        return False
    return not is_inside(path, *_library_places())


def claim(path: str | os.PathLike[str]) -> None:
    """Count this file or folder as the user's wherever it lies: it is the program that they asked to run."""
    _claimed.add(_real(os.fspath(path)))
    is_user_code.cache_clear()


def claimed() -> list[str]:
    return sorted(_claimed)


def _library_places() -> list[str]:
    places = [os.path.dirname(os.__file__), os.path.dirname(os.path.dirname(__file__))]
    if torch := _torch_file():  # an editable build lies outside site-packages
        places.append(os.path.dirname(torch))
    if generated := os.environ.get("TORCHINDUCTOR_CACHE_DIR"):
        places.append(generated)
    return [_real(place) for place in places]


def _torch_file() -> str | None:
    if "torch" in sys.modules:
        return getattr(sys.modules["torch"], "__file__", None)
    spec = PathFinder.find_spec("torch")
    return spec.origin if spec else None


def _real(path: str) -> str:
    return os.path.normcase(os.path.realpath(absolute(path)))
