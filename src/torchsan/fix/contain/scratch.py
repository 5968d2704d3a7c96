"""The temporary folder of one `torchsan fix`. As a script, this file removes a folder once its standard input ends."""

import contextlib
import os
import shutil
import stat
import subprocess
import sys
import tempfile


class Scratch:
    """A temporary folder. A small process waits beside `fix`, and removes the folder even if `fix` is killed."""

    def __init__(self) -> None:
        self.folder = os.path.realpath(tempfile.mkdtemp(prefix="torchsan-", dir=_parent_folder()))
        self._cleaner = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        assert self._cleaner.stdin is not None
        self.keep_alive = self._cleaner.stdin
        """The folder stays for as long as any process has this open."""

    def subfolder(self, name: str) -> str:
        path = os.path.join(self.folder, name)
        os.makedirs(path, exist_ok=True)
        return path

    def close(self) -> None:
        self.keep_alive.close()
        remove(self.folder)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._cleaner.wait(5)


def _parent_folder() -> str:
    """A run's TMPDIR lies in scratch. Below macOS's own, a DataLoader's sockets would get too long a path."""
    folder = tempfile.gettempdir()
    is_macos_default = folder.removeprefix("/private").startswith("/var/folders/")
    return "/tmp" if is_macos_default and os.access("/tmp", os.W_OK) else folder


def remove(path: str) -> None:
    """Remove a file or a tree, whatever its modes, as far as the system allows. Links are never followed."""
    with contextlib.suppress(OSError):
        if not _is_real_folder(path):
            _unlock_file(path)
            os.unlink(path)
            return
        shutil.rmtree(path, ignore_errors=True)
        if os.path.lexists(path):
            _unlock(path)
            shutil.rmtree(path, ignore_errors=True)


def _is_real_folder(path: str) -> bool:
    status = os.lstat(path)
    return stat.S_ISDIR(status.st_mode) and not getattr(status, "st_reparse_tag", 0)  # a junction, on Windows


def _unlock(folder: str) -> None:
    os.chmod(folder, stat.S_IRWXU)
    for entry in list(os.scandir(folder)):
        with contextlib.suppress(OSError):
            if _is_real_folder(entry.path):
                _unlock(entry.path)
            else:
                _unlock_file(entry.path)


def _unlock_file(path: str) -> None:
    """Windows does not remove a read-only file."""
    if sys.platform == "win32" and stat.S_ISREG(os.lstat(path).st_mode):
        os.chmod(path, stat.S_IWRITE)


if __name__ == "__main__":
    sys.stdin.buffer.read()
    remove(sys.argv[1])
