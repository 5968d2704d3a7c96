"""Watching for pytest and IPython, which outlive the code that they run."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from torchsan.findings.finding import Finding
from torchsan.findings.report import Report
from torchsan.run.imports import after_torch_import
from torchsan.trace import faults

if TYPE_CHECKING:
    from torchsan.checks.session import Session


@contextmanager
def _tracing_calls(report: Report) -> Iterator[None]:
    from torchsan.trace.scope import Scope

    scope = None
    with faults.caught(report.add_fault):
        scope = Scope(traces_calls=True)
        scope.open()
    try:
        yield
    finally:
        with faults.caught(report.add_fault):
            if scope:
                scope.close()


class SessionHost:
    """Runs one session after another, each with its own report. The first starts when the program imports torch.

    `on_refusal` gets the reason why this PyTorch cannot be watched. `on_error` is passed to each session.
    """

    def __init__(
        self, on_refusal: Callable[[str], object], on_error: Callable[[Finding, BaseException], object]
    ) -> None:
        self._on_refusal, self._on_error = on_refusal, on_error
        self.report: Report | None = None
        self.session: Session | None = None
        self._has_tried = False
        self._thread = threading.current_thread()
        self._stop_waiting = after_torch_import(self.resume)

    def switch_report(self, report: Report | None) -> Report:
        """File findings in this report from now on, or with None stop watching. Gives the last report, complete."""
        last_report, last_session = self.report, self.session
        self.report, self.session, self._has_tried = report, None, False
        self._thread = threading.current_thread()
        last_report = last_report or Report()
        with ExitStack() as between:
            if last_session:
                # Our function mode must keep its place, under any that a fixture has pushed and will pop.
                between.enter_context(_tracing_calls(last_report))
                last_session.stop()
            self.resume()
        return last_report

    def resume(self) -> None:
        """Start, if that is due. A session belongs to a thread, so this does nothing when another imports torch."""
        report = self.report
        if report is None or self._has_tried or "torch" not in sys.modules:
            return
        if threading.current_thread() is not self._thread:
            return
        self._has_tried = True
        from torchsan.trace.support import UnsupportedTorch

        try:
            from torchsan.checks.session import start_session

            self.session = start_session(report, self._on_error)
        except UnsupportedTorch as error:
            self._on_refusal(str(error))
        except Exception as error:
            report.add_fault(error)

    def explain(self, error: BaseException) -> None:
        if self.session:
            self.session.explain(error)

    def flush(self) -> None:
        if self.session:
            self.session.flush()

    def close(self) -> None:
        self._stop_waiting()
        self.switch_report(None)
