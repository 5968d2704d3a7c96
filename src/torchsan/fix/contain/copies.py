"""Containment by a scratch copy of the project, with writes elsewhere denied if the system can do that."""

import os
import subprocess
import sys
from collections.abc import Collection, Iterable
from functools import cached_property
from pathlib import Path

from torchsan.fix.contain import landlock
from torchsan.fix.contain.base import Containment, ContainmentError, PathMap
from torchsan.fix.contain.folders import Folders, inductor_cache
from torchsan.fix.contain.processes import failure_in_fork
from torchsan.fix.contain.project_copy import ProjectCopy
from torchsan.fix.contain.scratch import Scratch, remove
from torchsan.source.paths import is_inside, shown

_MOST_NAMED = 5
_SANDBOX_EXEC = "/usr/bin/sandbox-exec"
_IN_A_COPY = "It runs in a scratch copy of the project"


class PlainCopy(Containment):
    """Runs in a copy of the project. Nothing denies a write outside it, so it has no link to a file of the project."""

    _notice: tuple[str, ...] = (
        f"{_IN_A_COPY}, but this system cannot deny it writes elsewhere.",
        "NOT CONTAINED: what native code (torch.save too) or another program writes by an absolute path, or by",
        "a path or link that leads out of the project. Nor are the network, devices, and model caches.",
    )

    def __init__(self, scratch: Scratch, folders: Folders) -> None:
        super().__init__(scratch, folders)
        self.paths = PathMap(scratch.subfolder("tree"))
        self._temporary = scratch.subfolder("tmp")

    @cached_property
    def _copy(self) -> ProjectCopy:
        return ProjectCopy(self.paths, self.folders, self._is_protected)

    @property
    def _writable(self) -> list[str]:
        return [self.paths.tree, self._temporary, self.exchange, *self.folders.caches]

    def _is_protected(self, path: str) -> bool:
        return False

    def python_may_write(self) -> list[str] | None:
        return self._writable

    def probe(self) -> None:
        """A copy can be made anywhere."""

    def notice(self) -> list[str]:
        sentences = list(self._notice)
        if paths := self._copy.left_out:
            more = f" and {len(paths) - _MOST_NAMED} more" if len(paths) > _MOST_NAMED else ""
            names = ", ".join(map(shown, paths[:_MOST_NAMED]))
            sentences.append(f"Too large for the copy, and so found only by an absolute path: {names}{more}.")
        return sentences

    def why_denied(self) -> str:
        return (
            "The runs may write only to their copy of the project and to TMPDIR. "
            "Give the program a path that is relative to the working directory."
        )

    def prepare(self, sources: dict[str, bytes]) -> None:
        self._copy.restore(sources)
        os.makedirs(self._temporary, exist_ok=True)

    def enter(self) -> None:
        """There is nothing to deny writes with."""

    def discard(self) -> None:
        remove(self._temporary)

    def make_writable(self, paths: Collection[str]) -> bool:
        return self._copy.copy_too(paths)

    def environment(self) -> dict[str, str]:
        variables = dict.fromkeys(("TMPDIR", "TEMP", "TMP"), self._temporary)
        variables["PWD"] = self.paths.in_trial(self.folders.start)
        if (kernels := os.path.realpath(inductor_cache())) in self.folders.caches:
            variables["TORCHINDUCTOR_CACHE_DIR"] = kernels
        if search_path := os.environ.get("PYTHONPATH"):
            variables["PYTHONPATH"] = os.pathsep.join(map(self.as_seen, search_path.split(os.pathsep)))
        return variables

    def as_seen(self, word: str) -> str:
        option, equals, path = ("", "", word) if os.path.isabs(word) else word.partition("=")
        if not os.path.isabs(path):
            return word
        real = os.path.realpath(path)
        is_library = not {"site-packages", "dist-packages"}.isdisjoint(Path(real).parts)
        if is_library or is_inside(real, os.path.realpath(os.path.dirname(os.__file__))) or not self._copy.holds(real):
            return word
        return option + equals + self.paths.in_trial(real) + (os.sep if path.endswith(os.sep) else "")


class _GuardedCopy(PlainCopy):
    """A copy outside which the system denies writes, so that large data can safely be linked."""

    def python_may_write(self) -> None:
        return None

    def _is_protected(self, path: str) -> bool:
        return not is_inside(path, "/dev", *self.folders.caches)

    def _canary(self) -> Path:
        """A file outside the copy, to test that a write to it is denied."""
        canary = Path(self.scratch.subfolder("probe"), "file")
        canary.write_text("real")
        return canary


class LandlockCopy(_GuardedCopy):
    """A copy of the project on Linux, with Landlock to deny writes elsewhere."""

    _notice = (
        f"{_IN_A_COPY}, and Landlock denies it writes elsewhere.",
        "Not contained: the network, devices, /dev/shm, files' modes and times, and model caches.",
    )

    def probe(self) -> None:
        if sys.platform != "linux":
            raise ContainmentError("Landlock needs Linux")
        canary = self._canary()

        def attempt() -> None:
            self.enter()
            Path(self._temporary, "file").write_text("scratch")
            if not self._is_protected(str(canary)):  # TMPDIR lies in /dev/shm
                landlock.restrict_writes([], [], landlock.version())
            for write in (lambda: canary.write_text("scratch"), lambda: os.truncate(canary, 0)):
                try:
                    write()
                except PermissionError:
                    continue
                raise ContainmentError("a write got past Landlock")

        failure = failure_in_fork(attempt)
        self.discard()
        if failure is not None:
            raise ContainmentError(failure)

    def enter(self) -> None:
        # CUDA names its threads through /proc.
        landlock.restrict_writes([*self._writable, "/dev/shm", "/dev/mqueue"], ["/dev", "/proc"], landlock.version())


class SandboxCopy(_GuardedCopy):
    """A copy of the project on macOS, with `sandbox-exec` to deny writes elsewhere."""

    _notice = (
        f"{_IN_A_COPY}, and sandbox-exec denies it writes elsewhere.",
        "Not contained: the network, devices, and model caches.",
    )

    def probe(self) -> None:
        if sys.platform != "darwin":
            raise ContainmentError("sandbox-exec needs macOS")
        canary, allowed = self._canary(), Path(self._temporary, "file")
        command = self.command(["/bin/sh", "-c", 'echo scratch > "$0"; echo scratch > "$1"', str(allowed), str(canary)])
        try:
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
        except OSError as error:
            raise ContainmentError(f"sandbox-exec: {error.strerror}") from None
        works = allowed.exists() and canary.read_text() == "real"
        self.discard()
        if not works:
            raise ContainmentError(done.stderr.strip().partition("\n")[0] or "a write got past sandbox-exec")

    def command(self, words: list[str]) -> list[str]:
        return [_SANDBOX_EXEC, "-p", sandbox_profile(self._writable), *words]


def sandbox_profile(writable: Iterable[str]) -> str:
    """The last rule that matches decides. Metal keeps its shaders in the user's cache folder under /var/folders."""
    quoted = (each.replace("\\", "\\\\").replace('"', '\\"') for each in ("/dev", *writable))
    filters = [f'(subpath "{each}")' for each in quoted] + ['(regex #"^/private/var/folders/[^/]+/[^/]+/C/")']
    rules = ["(version 1)", "(allow default)", "(deny file-write*)", f"(allow file-write* {' '.join(filters)})"]
    return "\n".join(rules)
