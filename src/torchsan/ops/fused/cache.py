"""Checksums for numba's files on disk. numba runs the machine code that it finds, so a damaged file would crash."""

import contextlib
import hashlib
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

from numba.core.caching import FunctionCache


@contextlib.contextmanager
def checked_files(function: Callable[..., None]) -> Iterator[None]:
    """Remove the function's files unless they are as they were written, and vouch for those that the block writes.

    Of two processes that write at once, one may vouch for files that the other replaces. That costs a compilation.
    """
    folder, name = Path(FunctionCache(function).cache_path), function.__qualname__
    checksum_file = folder / f"{name}.sha256"

    def files() -> list[Path]:
        return sorted(folder.glob(f"*{name}-*.nb[ic]"))

    def checksum() -> bytes:
        return hashlib.sha256(b"".join(file.read_bytes() for file in files())).hexdigest().encode()

    before = checksum()
    if not checksum_file.exists() or checksum_file.read_bytes() != before:
        for file in files():
            file.unlink(missing_ok=True)
        before = b""
    yield
    with contextlib.suppress(OSError):
        if (after := checksum()) != before:
            draft = folder / f"{name}.{uuid.uuid4().hex}"
            draft.write_bytes(after)
            draft.replace(checksum_file)
