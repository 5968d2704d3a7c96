"""`%load_ext torchsan`, `%%protect` and `%%flow`."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from IPython.core.error import UsageError
from IPython.display import display

from torchsan.findings.finding import Finding
from torchsan.findings.formats.html import render_html
from torchsan.findings.formats.layout import place, sightings
from torchsan.findings.formats.text import caveats, render_text, wants_color
from torchsan.findings.report import Report
from torchsan.findings.settings import Settings, SettingsError
from torchsan.flow.log import FlowLog
from torchsan.flow.report import ReportWithFlow
from torchsan.plugins.cells import run_body
from torchsan.plugins.session_host import SessionHost
from torchsan.run.shell_errors import explaining
from torchsan.trace import faults

_loaded: dict[Any, Extension] = {}


def load(shell: Any) -> None:
    try:
        settings = Settings.load(Path.cwd())
    except SettingsError as error:
        raise UsageError(f"torchsan: {error}") from None
    if shell not in _loaded:
        _loaded[shell] = Extension(shell, settings)


def unload(shell: Any) -> None:
    if extension := _loaded.pop(shell, None):
        extension.close()


class Extension:
    """Watches one IPython shell while the extension is loaded, and shows findings under the cell that caused them.

    One session spans all cells, since a save, a write and a backward may each be in a cell of its own.
    """

    def __init__(self, shell: Any, settings: Settings) -> None:
        self._shell, self._pid = shell, os.getpid()
        self._report = Report(settings, on_finding=self._show, on_hint=self._on_hint)
        self._shown: list[tuple[Finding, Any]] = []  # in this cell, each with the handle of its output
        self._host = SessionHost(on_refusal=_print_error, on_error=_point_at)
        self._undo = undo = ExitStack()
        for event, callback in (("pre_run_cell", self._before_cell), ("post_run_cell", self._after_cell)):
            shell.events.register(event, callback)
            undo.callback(shell.events.unregister, event, callback)
        show_traceback = explaining(shell, self._host.explain, self._report.add_fault, hides_exit=False)
        self._replace(vars(shell), "showtraceback", show_traceback)
        magics = shell.magics_manager.magics["cell"]
        self._replace(magics, "protect", self.protect)
        self._replace(magics, "flow", self.flow)
        if timer := shell.find_cell_magic("time"):
            self._replace(magics, "time", self._locating(timer))
        self._host.switch_report(self._report)

    def close(self) -> None:
        self._host.close()
        self._after_cell()
        self._undo.close()

    def protect(self, line: str, cell: str) -> object:
        """Run the cell inside `torchsan.protect()`: backward sees each tensor as it was when this cell saved it.

            %%protect
            features = torch.relu(conv(image))
            features[:, 1:2] += hint

        Backward may run in a later cell.
        """
        __tracebackhide__ = True
        if line.partition("#")[0].strip():
            raise UsageError("%%protect takes no arguments; the code goes on the lines below it")
        from torchsan.undo.protection import protect

        with protect():
            return run_body(self._shell, "protect", cell)

    def flow(self, line: str, cell: str) -> object:
        """Run the cell, and show which terms of each loss have trained which modules.

            %%flow
            train(epochs=1)

        The first steps of each loop are shown, also if the cell raises or is interrupted.
        """
        __tracebackhide__ = True
        if line.partition("#")[0].strip():
            raise UsageError("%%flow takes no arguments; the code goes on the lines below it")
        from torchsan.checks.session import start_session

        log = FlowLog()
        report = ReportWithFlow(log)
        report.settings = Settings(select=frozenset())  # findings are the other session's
        session = start_session(report, flow_log=log)
        try:
            return run_body(self._shell, "flow", cell)
        finally:
            if session:
                session.stop()
            with faults.caught(self._report.add_fault):
                display(report.flow)  # type: ignore[no-untyped-call]

    def _replace(self, table: dict[str, Any], name: str, ours: object) -> None:
        theirs, table[name] = table.get(name), ours

        def restore() -> None:
            if table.get(name) is not ours:
                return  # someone has wrapped ours, which is harmless when idle
            if theirs is None:
                del table[name]
            else:
                table[name] = theirs

        self._undo.callback(restore)

    def _locating(self, timer: Callable[..., object]) -> Callable[..., object]:
        """IPython runs the body of every `%%time` under one name and keeps no source, so no line could be named."""

        @functools.wraps(timer)
        def time(line: str, cell: str, local_ns: object = None) -> object:
            __tracebackhide__ = True
            runner = f"__import__('sys').modules[{run_body.__module__!r}].run_body"
            return timer(line, f"{runner}(get_ipython(), 'time', {cell!r})", local_ns=local_ns)

        return time

    def _before_cell(self, info: object = None) -> None:
        with faults.caught(self._report.add_fault):
            self._host.resume()

    def _after_cell(self, result: object = None) -> None:
        with faults.caught(self._report.add_fault):
            self._host.flush()
            self._show_counts()
            for hint in list(self._report.hints):
                self._display(hint)
        for message in caveats(self._report):
            _print_error(message)
        self._report.uncovered.clear()  # once is enough
        self._report.clear()  # so that the next cell, or this one again, reports what it does itself

    def _show_counts(self) -> None:
        shown, self._shown = self._shown, []
        for finding, handle in shown:
            if finding.count > 1 and handle:
                handle.update(_bundle(finding), raw=True)
            elif finding.count > 1:
                _print_error(f"torchsan: {finding.kind} at {place(finding.location)} was seen {sightings(finding)}")

    def _show(self, finding: Finding) -> None:
        """At once, since a cell may train for hours."""
        self._shown.append((finding, self._display(finding)))

    def _on_hint(self, hint: Finding) -> None:
        """Hints wait for the end of the cell, except in a forked worker, which never gets there."""
        if os.getpid() != self._pid:
            self._display(hint)

    def _display(self, finding: Finding) -> Any:
        """Gives the handle of the output, if that can be updated."""
        # From a forked DataLoader worker, only text finds its way to the notebook.
        if getattr(self._shell, "kernel", None) is not None and os.getpid() == self._pid:
            return display(_bundle(finding), raw=True, display_id=True)  # type: ignore[no-untyped-call]
        _print_error(render_text(finding, wants_color(sys.stderr)))
        return None


def _point_at(finding: Finding, error: BaseException) -> None:
    note = f"torchsan: the cause is at {place(finding.location)}; see the report on {finding.kind} above."
    if note not in getattr(error, "__notes__", ()):
        error.add_note(note)


def _bundle(finding: Finding) -> dict[str, str]:
    return {"text/plain": render_text(finding), "text/html": render_html(finding)}


def _print_error(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
