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
from typing import NamedTuple

from torchsan.runner import Target
from torchsan.source.paths import is_inside

if sys.platform != "win32":
    import fcntl


class _Layout(NamedTuple):
    """What a tool puts at the top of its cache. Anything else there may be the user's."""

    names: str
    """A regular expression for the entries whose names the tool chooses."""
    markers: tuple[str, ...] = ()
    """Glob patterns for the files that the tool leaves in its other folders. Each such folder has at least one."""

    def includes(self, entry: Path) -> bool:
        return bool(re.fullmatch(self.names, entry.name)) or any(any(entry.glob(each)) for each in self.markers)


_HUB = _Layout(
    r"(models|datasets|spaces|kernels)--.+|\.locks|version\w*\.txt|CACHEDIR\.TAG", (".huggingface-shared-blobs",)
)
# A dataset is at NAME/CONFIG/VERSION, and at /HASH below that if it has one. An unfinished one has only its lock.
_DATASETS = _Layout(
    r".+\.lock|downloads",
    ("*/*/dataset_info.json", "*/*/*/dataset_info.json", "*/*_builder.lock", "*/*/*_builder.lock"),
)
_MODULES = _Layout(r"__init__\.py|__pycache__|(transformers|datasets|diffusers|evaluate)_modules")
_XET = _Layout(r"https?___.+", ("xet_*.log",))
_INDUCTOR = _Layout(
    r"[a-z2-7]{2}|c[a-z2-7]{51}|tmp\w{8}(\.py)?|aotautograd|aoti_eager|autoheuristic|dynamo|fxgraph|locks"
    r"|memoizer_cache\.(json|lock)|precompiled_headers|torch_cutlass|triton",
    ("[0-9a-f]" * 64,),  # the results of autotuning, in `cache`
)
_TRITON = _Layout(r"[0-9a-f]{32,}|[\w-]{43}|[A-Z2-7]{52}")
_LEFT_BY_FILE_BROWSERS = (".DS_Store", "Thumbs.db", "desktop.ini")
# For each variable, the caches that it names, by their paths below its value.
_CACHE_VARIABLES = {
    "HF_HOME": {"hub": _HUB, "datasets": _DATASETS, "modules": _MODULES, "xet": _XET, "assets": _Layout("")},
    "HF_HUB_CACHE": {"": _HUB},
    "HUGGINGFACE_HUB_CACHE": {"": _HUB},
    "TRANSFORMERS_CACHE": {"": _HUB},
    "HF_DATASETS_CACHE": {"": _DATASETS},
    "HF_MODULES_CACHE": {"": _MODULES},
    "HF_XET_CACHE": {"": _XET},
    "TORCH_HOME": {"hub": _Layout("checkpoints|trusted_list", ("hubconf.py",))},
    "TORCH_EXTENSIONS_DIR": {"": _Layout("", ("build.ninja",))},
    "TORCHINDUCTOR_CACHE_DIR": {"": _INDUCTOR},
    "TRITON_CACHE_DIR": {"": _TRITON},
    "TRITON_HOME": {".triton/cache": _TRITON},
    "CUDA_CACHE_PATH": {"": _Layout("[0-9a-f]|index")},
}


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
        chosen = map(os.path.realpath, _named_caches())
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


def any_inside(paths: Iterable[str], folder: str) -> bool:
    return any(is_inside(path, folder) for path in paths)


def inductor_cache() -> str:
    """Where torch.compile keeps its kernels. By default that follows TMPDIR, which a trial may get anew."""
    return os.environ.get("TORCHINDUCTOR_CACHE_DIR") or _default_inductor_cache()


def _default_inductor_cache() -> str:
    try:
        user = re.sub(r'[\\/:*?"<>|]', "_", getpass.getuser())
    except (KeyError, OSError, ImportError):  # a container's user, who has no name
        user = "unknown_user" if sys.platform == "win32" else f"uid_{os.getuid()}"
    return os.path.join(tempfile.gettempdir(), f"torchinductor_{user}")


def _default_caches() -> list[str]:
    home = os.path.expanduser("~")
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.join(home, ".cache")
    folders = [os.path.join(cache, name) for name in ("huggingface", "torch", "torch_extensions")]
    return [*folders, os.path.join(home, ".triton"), os.path.join(home, ".nv")]


def _named_caches() -> Iterator[str]:
    """The folders that variables name, if they hold only their tools' files. People also point these at their own."""
    if inductor_cache() == _default_inductor_cache():
        yield inductor_cache()
    for variable, layouts in _CACHE_VARIABLES.items():
        if value := os.environ.get(variable):
            folders = {Path(os.path.expanduser(value), below): layout for below, layout in layouts.items()}
            yield from (str(folder) for folder, layout in folders.items() if _holds_only(layout, folder))


def _holds_only(layout: _Layout, folder: Path) -> bool:
    try:
        return all(entry.name in _LEFT_BY_FILE_BROWSERS or layout.includes(entry) for entry in folder.iterdir())
    except OSError as error:
        return isinstance(error, FileNotFoundError)


def _repository_of(folder: str) -> str:
    home = Path(os.path.realpath(os.path.expanduser("~")))
    for each in (Path(folder), *Path(folder).parents):
        if each == home or each == each.parent:
            break
        if any(os.path.lexists(each / name) for name in (".git", ".hg")):
            return str(each)
    return folder
