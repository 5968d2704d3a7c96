"""Ties the code that a kernel compiles to the cells of the notebook that `torchsan run` was given.

The cell's number is part of the code's file name, so a worker that is sent a cell's function can tell it too.
"""

import os
import re
from collections.abc import Sequence

from torchsan.source.files import split_lines

notebook: str | None = None
"""The absolute path of the notebook that is running, in its kernel and in the processes below that."""

_CELL_FILE = re.compile(r"ipykernel_\d+[\\/]cell(\d+)_\w+\.py$")
_MAGIC_CALL = "get_ipython()."


def file_name(kernel_name: str, cell: int) -> str:
    """The file name that ipykernel has chosen for some code, with the cell's number added."""
    folder, name = os.path.split(kernel_name)
    return os.path.join(folder, f"cell{cell}_{name}")


def cell_of(filename: str) -> int | None:
    """The cell of `notebook` that the code with this `co_filename` came from."""
    match = _CELL_FILE.search(filename) if notebook else None
    return int(match[1]) if match else None


def aligned(code: str, cell: Sequence[str], first_line: int = 1) -> str | None:
    """The code with blank lines added, so that each line has its number in the cell. None if it is not from there.

    IPython drops blank lines at the top, joins the lines of a magic, and compiles the body of `%%time` by itself.
    """
    lines: list[str] = [""] * (first_line - 1)
    may_skip = True  # only between statements, where a blank line means nothing
    for line in split_lines(code):
        text = line.strip()
        if text or not may_skip:
            candidates = range(len(lines), len(cell) if may_skip else min(len(lines) + 1, len(cell)))
            at = next((at for at in candidates if _holds(cell[at], text)), None)
            if at is None and _MAGIC_CALL not in text and not text.startswith("# %%"):
                return None
            lines += [""] * (0 if at is None else at - len(lines)) + [line]
            may_skip = at is None
    return "".join(line + "\n" for line in lines)


def _holds(written: str, code: str) -> bool:
    written = written.strip()
    return written == code or (written.endswith(code) and written.startswith(("%time", ">>>", "...")))
