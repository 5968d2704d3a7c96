"""The folders that containment treats specially: the project, and the caches that trials may really write to."""

from __future__ import annotations

import contextlib
import getpass
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from torchsan.runner import Target

if sys.platform != "win32":
    import fcntl

_CACHE_VARIABLES = (
    "HF_HUB_CACHE",
    "HUGGINGFACE_HUB_CACHE",
    "TRANSFORMERS_CACHE",
    "HF_DATASETS_CACHE",
    "HF_MODULES_CACHE",
    "HF_XET_CACHE",
    "TORCH_EXTENSIONS_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "CUDA_CACHE_PATH",
)
# People point these at folders that also hold their own files, so only the tools' subfolders count.
_CACHES_BELOW = {
    "HF_HOME": ("hub", "datasets", "modules", "xet", "assets"),
    "TORCH_HOME": ("hub",),
    "TRITON_HOME": (".triton",),
}
_CACHE_NAME = re.compile(r"cache|hugging|triton|inductor|torch_?extensions|^hub$|^\.?hf($|[-_])", re.IGNORECASE)


@dataclass(frozen=True)
class Folders:
    """The folders of one program that containment must know. All are absolute, with symbolic links resolved."""

    start: str
    """The working directory."""
    project: list[str]
    """The working directory, the script's folder, and the repositories that hold them."""
    caches: list[str]

    @classmethod
    def of(cls, target: Target, start: str) -> Folders:
        start = os.path.realpath(start)
        folders = [start]
        if not target.is_module:
            script = os.path.realpath(os.path.join(start, target.name))
            folders.append(script if os.path.isdir(script) else os.path.dirname(script))
        project = list(dict.fromkeys([*folders, *map(_repository_of, folders)]))
        named = [os.path.realpath(os.path.join(start, word.rpartition("=")[2])) for word in target.args]
        own = [*project, os.path.realpath(os.path.expanduser("~")), os.path.realpath(tempfile.gettempdir())]
        caches = [each for each in map(os.path.realpath, _default_caches()) if not any_inside(own, each)]
        chosen = map(os.path.realpath, filter(_is_only_a_cache, _named_caches()))
        caches += [each for each in chosen if not any_inside(own + named, each)]
        return cls(start, project, list(dict.fromkeys(caches)))


@contextlib.contextmanager
def existing_cache(path: str) -> Iterator[None]:
    """Make the folder, since the system can exempt only one that exists, and remove it again if it stays empty.

    A lock on the folder tells another `fix` that this one needs it.
    """
    cache, made = Path(path), []
    for folder in [*reversed(cache.parents), cache]:
        with contextlib.suppress(OSError):
            folder.mkdir()
            made.append(folder)
    with contextlib.ExitStack() as cleanup:
        lock = None
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                lock = os.open(cache, os.O_RDONLY)
                cleanup.callback(os.close, lock)
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                if sys.platform != "win32" and lock is not None and made:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                for folder in reversed(made):
                    folder.rmdir()


def is_inside(path: str, *folders: str) -> bool:
    """Whether the path is one of the folders, or lies below one."""
    return any(path == folder or path.startswith(os.path.join(folder, "")) for folder in folders)


def any_inside(paths: Iterable[str], folder: str) -> bool:
    return any(is_inside(path, folder) for path in paths)


def inductor_cache() -> str:
    """Where torch.compile keeps its kernels. By default that follows TMPDIR, which a trial may get anew."""
    try:
        user = re.sub(r'[\\/:*?"<>|]', "_", getpass.getuser())
    except (KeyError, OSError, ImportError):  # a container's user, who has no name
        user = "unknown_user" if sys.platform == "win32" else f"uid_{os.getuid()}"
    return os.environ.get("TORCHINDUCTOR_CACHE_DIR") or os.path.join(tempfile.gettempdir(), f"torchinductor_{user}")


def _default_caches() -> list[str]:
    home = os.path.expanduser("~")
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.join(home, ".cache")
    folders = [os.path.join(cache, name) for name in ("huggingface", "torch", "torch_extensions")]
    return [*folders, os.path.join(home, ".triton"), os.path.join(home, ".nv")]


def _named_caches() -> list[str]:
    folders = [inductor_cache(), *(os.environ.get(name, "") for name in _CACHE_VARIABLES)]
    for name, subfolders in _CACHES_BELOW.items():
        if home := os.environ.get(name):
            folders += [os.path.join(home, each) for each in subfolders]
    return [os.path.expanduser(each) for each in folders if each]


def _is_only_a_cache(folder: str) -> bool:
    """Going by its name, unless it is empty. `TRANSFORMERS_CACHE=/scratch/me` may well hold checkpoints too."""
    parent, name = os.path.split(os.path.normpath(folder))
    is_below_a_home = any(name in subfolders for subfolders in _CACHES_BELOW.values())
    if _CACHE_NAME.search(name) or (is_below_a_home and _CACHE_NAME.search(os.path.basename(parent))):
        return True
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return next(entries, None) is None
    return True


def _repository_of(folder: str) -> str:
    home = Path(os.path.realpath(os.path.expanduser("~")))
    for each in (Path(folder), *Path(folder).parents):
        if each == home or each == each.parent:
            break
        if any(os.path.lexists(each / name) for name in (".git", ".hg")):
            return str(each)
    return folder
