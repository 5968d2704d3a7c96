"""Makes a process import the edited sources, wherever they lie, and compile each module once for all trials.

Python's own cache of bytecode is of little use here: what a trial writes to it is dropped, or denied.
"""

import contextlib
import hashlib
import importlib.util
import marshal
import os
from importlib.machinery import SourceFileLoader
from typing import Any

from torchsan.fix.trial.record import TrialSpec
from torchsan.run.registry import write_whole
from torchsan.source.lines import remember
from torchsan.source.ownership import is_user_code
from torchsan.source.paths import absolute


class _BytecodeCache:
    """Compiled modules in a folder that all trials share. Each file is named by the hash of its key."""

    def __init__(self, folder: str) -> None:
        self._folder, self._names = folder, set(os.listdir(folder))

    def get(self, key: bytes) -> bytes | None:
        if self._names and (name := hashlib.sha256(key).hexdigest()) in self._names:
            with contextlib.suppress(OSError), open(os.path.join(self._folder, name), "rb") as file:
                return file.read()
        return None

    def put(self, key: bytes, data: bytes) -> None:
        with contextlib.suppress(OSError):
            write_whole(os.path.join(self._folder, hashlib.sha256(key).hexdigest()), data)


def serve_sources(spec: TrialSpec) -> dict[str, bytes]:
    """Gives the hashes of the user's files, by their real paths. They fill in as the files are loaded."""
    loaded: dict[str, bytes] = {}
    cache = _BytecodeCache(spec.bytecode)
    loader: Any = SourceFileLoader
    get_data, get_code = loader.get_data, loader.get_code
    stamps = {path: _stamp(spec.paths.in_trial(path)) for path in spec.sources}

    def data_of(self: SourceFileLoader, path: str) -> bytes:
        data: bytes
        if path.endswith(".pyc"):
            data = cache.get(os.fsencode(path)) or get_data(self, path)
        elif path != self.path or not _loads_user_code(self):
            data = get_data(self, path)
        else:
            real = spec.paths.real(os.path.realpath(path))
            # If the program writes the file anew, as `%%writefile` does, an edit would not last, and must not count.
            is_served = real in stamps and stamps[real] == _stamp(spec.paths.in_trial(real))
            data = spec.sources[real] if is_served else get_data(self, path)
            loaded[real] = hashlib.sha256(data).digest()
            if real in spec.sources:
                for name in {path, absolute(path)}:
                    remember(name, importlib.util.decode_source(data))
        return data

    def code_of(self: SourceFileLoader, name: str) -> Any:
        if not _loads_user_code(self):
            return get_code(self, name)
        # By its text, since the bytecode that Python has cached is of the unedited file.
        source = self.get_data(self.path)
        key = os.fsencode(self.path) + b"\0" + source
        is_plain = type(self) is SourceFileLoader  # a subclass may transform the code
        if is_plain and (compiled := cache.get(key)):
            return marshal.loads(compiled)
        code = self.source_to_code(source, self.path)
        if is_plain:
            cache.put(key, marshal.dumps(code))
        return code

    loader.get_data, loader.get_code = data_of, code_of
    loader.set_data = lambda self, path, data, **_: cache.put(os.fsencode(path), bytes(data))
    return loaded


def _stamp(path: str) -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        status = os.stat(path)
        return status.st_mtime_ns, status.st_size
    return None


def _loads_user_code(loader: SourceFileLoader) -> bool:
    """Asked once for a folder, not for each of a library's thousand files."""
    if loader.name == "__main__" or os.path.islink(loader.path):
        return is_user_code(loader.path)
    return is_user_code(os.path.join(os.path.dirname(loader.path), "__init__.py"))
