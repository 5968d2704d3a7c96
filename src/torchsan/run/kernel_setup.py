"""The part of running a notebook that lies inside the kernel. `kernel.py` calls `install` before the first cell."""

import _thread
import multiprocessing
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any

from ipykernel.compiler import XCachingCompiler
from IPython.core.getipython import get_ipython

from torchsan.run import environment, registry
from torchsan.run.shell_errors import explaining
from torchsan.source import cells
from torchsan.source.files import split_lines
from torchsan.source.lines import remember_cell
from torchsan.source.paths import shown
from torchsan.trace import faults

on_error: list[Callable[[BaseException], object]] = []
"""Each is called with an exception that has ended a cell, before its traceback is shown."""

_POOL_SECONDS = 6  # for pools to close by themselves: one that sees a worker die kills the others, with their findings

# The file names under which `%time` and `%timeit` compile their code, without keeping its source.
_TIMED = ("<timed exec>", "<timed eval>", "<magic-timeit>")


def install(notebook: str) -> None:
    """From now on, locations name this notebook and its cells, and errors go to `on_error`."""
    with faults.caught(_on_fault):
        shell: Any = get_ipython()
        cells.notebook = notebook
        compiler = _CellCompiler(notebook)
        vars(compiler).update(vars(shell.compile))
        shell.compile = compiler
        shell.events.register("pre_run_cell", compiler.begin_cell)
        shell.showtraceback = explaining(shell, _explain, _on_fault, hides_exit=True)


def _on_fault(error: Exception) -> None:
    """The cell runs on. Findings may then name the kernel's own file in place of the cell."""
    if environment.folder:
        registry.post_fault(environment.folder)


def _explain(error: BaseException) -> None:
    for callback in on_error:
        callback(error)


def leave() -> None:
    """End the kernel. As in Jupyter, the processes that the notebook has left running are ended too."""

    def terminate_children() -> None:
        threading.Event().wait(_POOL_SECONDS)
        for child in multiprocessing.active_children():
            child.terminate()

    _thread.start_new_thread(terminate_children, ())
    shell: Any = get_ipython()
    shell.ask_exit()


class _CellCompiler(XCachingCompiler):
    """Compiles each piece of a cell under a name that holds the cell's number, and with the cell's line numbers."""

    def __init__(self, notebook: str) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._notebook = notebook
        self._cells: dict[int, list[str]] = {}
        self._running = 0
        self._last_parsed = ""

    def begin_cell(self, info: Any) -> None:
        if str(info.cell_id).isdecimal():  # `%%capture` runs its body as a cell without a number
            self._running = int(info.cell_id)
            self._cells[self._running] = split_lines(info.raw_cell)
            remember_cell(self._notebook, self._running, info.raw_cell)

    def get_code_name(self, raw_code: str, code: str, number: int) -> str:
        name: str = super().get_code_name(raw_code, code, number)  # type: ignore[no-untyped-call]
        cell = self._placed(code)[0]
        return name if cell is None else cells.file_name(name, cell)

    def format_code_name(self, name: str) -> tuple[str, str] | None:
        cell = cells.cell_of(name)
        return ("Cell", f"{cell} of {shown(self._notebook)}") if cell else super().format_code_name(name)

    def cache(self, transformed_code: str, number: int = 0, raw_code: str | None = None) -> str:
        return super().cache(self._placed(transformed_code)[1], number, raw_code)

    def ast_parse(self, source: str, filename: str = "<unknown>", symbol: str = "exec") -> Any:
        self._last_parsed = source
        return super().ast_parse(self._placed(source)[1], filename, symbol)

    def __call__(self, source: Any, filename: str, symbol: str, **options: Any) -> Any:
        if filename in _TIMED and self._placed(self._last_parsed)[0]:
            filename = self.cache(self._last_parsed)
        return super().__call__(source, filename, symbol, **options)

    def _placed(self, code: str) -> tuple[int | None, str]:
        """The cell that holds this code, if one does, and the code with that cell's line numbers."""
        cell, first_line, caller = self._running, 1, None
        for frame, line in traceback.walk_stack(sys._getframe()):
            if caller := cells.cell_of(frame.f_code.co_filename):  # a magic has been called from there
                cell, first_line = caller, line
                break
        moved = None
        with faults.caught(_on_fault):
            moved = cells.aligned(code, self._cells.get(cell, ()), first_line)
        if cell and (moved is not None or caller is None):  # the cell itself may have been rewritten completely
            return cell, code if moved is None else moved
        return None, code
