"""What `pytest --torchsan` does: a report for each test, and a verdict at the end of each of its phases."""

import os
import re
import sys
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import pytest

from torchsan.findings.finding import Finding
from torchsan.findings.formats import render_text
from torchsan.findings.formats.json import report_to_json
from torchsan.findings.report import Report
from torchsan.findings.settings import Settings, SettingsError
from torchsan.plugins.pytest_marker import MarkerError, MarkerOptions
from torchsan.plugins.pytest_raises import on_expected_error, with_causes
from torchsan.plugins.pytest_summary import NO_TORCH, UNWATCHED, WATCHED, Summary
from torchsan.plugins.session_host import SessionHost
from torchsan.run import environment
from torchsan.source.location import Location
from torchsan.trace import faults
from torchsan.trace.tracebacks import hide_scaffolding

_EXPLAINED_BY = "_torchsan_findings"
_PYTHON = re.compile(r"""(^|[\s/\\"'])python[\d.]*[tw]?(\.exe)?($|[\s"'])""", re.IGNORECASE)
_CHILDREN = "the Python processes that tests started; `torchsan run -m pytest` watches those too"


class Hooks:
    """The pytest plugin that watches each test with a report of its own, and fails the test if that has findings."""

    def __init__(self, config: pytest.Config) -> None:
        try:
            self._settings = Settings.load(config.rootpath).overridden(strict=config.getoption("torchsan_strict"))
        except SettingsError as error:
            raise pytest.UsageError(f"torchsan: {error}") from None
        self._host = SessionHost(lambda reason: pytest.exit(reason, pytest.ExitCode.USAGE_ERROR), self._mark)
        self._options = MarkerOptions(watch=False)
        self._is_in_test = False
        self._raised: Counter[tuple[str, Location]] = Counter()  # sightings that came with an error
        self._expected: Counter[tuple[str, Location]] = Counter()  # those whose errors the test expected
        self._phase_report: Report | None = None  # what counts against the phase that has just ended
        self._is_shown = False  # those findings, as the failure's own text
        self._coverage = ""  # of that phase, if it was a test's call
        self._own = Report(self._settings)  # for the faults of this class
        config.pluginmanager.register(Summary(self._own), "torchsan-summary")
        patch = pytest.MonkeyPatch()
        on_expected_error(self._on_expected_error, patch)
        environment.patch()
        patch.setattr(environment, "on_launch", [*environment.on_launch, self._on_launch])
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_parent=self._on_fork)
        config.add_cleanup(patch.undo)
        config.add_cleanup(self._close)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        problem, self._options = None, MarkerOptions()
        with self._contained():
            try:
                self._options = MarkerOptions.of(item.iter_markers("torchsan"))
            except MarkerError as error:
                problem = f"@pytest.mark.torchsan: {error}"
        with self._contained():
            self._next_report()
        yield
        if problem:  # only now, since other plugins tear down what they expect to have set up
            pytest.fail(problem, pytrace=False)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        self._is_in_test = True
        try:
            return (yield)
        finally:
            self._is_in_test = False

    @pytest.hookimpl(specname="pytest_runtest_makereport")
    def pytest_runtest_judge(self, item: pytest.Item, call: pytest.CallInfo[None]) -> None:
        """Runs after unittest's failure has been put into `call`, and before pytest makes its report from that."""
        self._is_shown, self._phase_report, self._coverage = False, None, ""
        if call.when == "call" and not self._is_in_test:
            self._coverage = WATCHED if self._host.session else UNWATCHED if "torch" in sys.modules else NO_TORCH
        if self._options.watch:
            with self._contained():
                self._judge(item, call)

    def _judge(self, item: pytest.Item, call: pytest.CallInfo[None]) -> None:
        error = call.excinfo.value if call.excinfo else None
        if isinstance(error, Exception):
            for each in with_causes(error):
                self._host.explain(each)
            hide_scaffolding(error)
            if error.__traceback__:
                call.excinfo = pytest.ExceptionInfo.from_exception(error)
        if self._is_in_test or (call.when == "setup" and error is None):
            return  # a subtest, or fixtures: their findings count against the test
        # A doctest that passes has shown each of its errors.
        expected = self._raised if isinstance(item, pytest.DoctestItem) and error is None else self._expected
        report = self._next_report()
        remaining = self._phase_report = Report(self._settings)
        remaining.faults, remaining.uncovered = report.faults, report.uncovered
        for finding in report.findings:
            count = finding.count - expected[finding.kind, finding.location]
            if count > 0 and finding.kind not in self._options.expect:
                remaining.findings.append(replace(finding, count=count))
        remaining.hints = [hint for hint in report.hints if hint.kind not in self._options.expect]
        complaints = [render_text(finding) for finding in remaining.failures]
        if call.when == "call" and error is None:
            missing = self._options.expect - {finding.kind for finding in report.findings_and_hints}
            complaints += [f"torchsan found no {kind}, which the marker expects" for kind in sorted(missing)]
        if complaints and (error is None or isinstance(error, pytest.skip.Exception)):
            try:
                pytest.fail("\n\n".join(complaints), pytrace=False)
            except pytest.fail.Exception:
                call.excinfo, self._is_shown = pytest.ExceptionInfo.from_current(), True

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, Any]:
        result = yield
        if self._phase_report is not None:
            with self._contained():
                self._attach(self._phase_report, result)
        # xdist sends such attributes along.
        result.torchsan_coverage, result.torchsan_faults = self._coverage, list(self._own.faults)
        return result

    def _attach(self, remaining: Report, result: Any) -> None:
        if not result.failed:  # marked xfail
            remaining.findings = []
            if self._settings.strict:
                remaining.hints = []
        if remaining.failures and not self._is_shown:
            text = "\n\n".join(map(render_text, remaining.failures))
            if hasattr(result.longrepr, "addsection"):
                result.longrepr.addsection("torchsan", text)
            else:
                result.sections.append(("torchsan", text))
        if not remaining.is_empty:
            result.torchsan = report_to_json(remaining, show=str)

    @contextmanager
    def _contained(self) -> Iterator[None]:
        """An error in a hook would end the whole session."""
        try:
            yield
        except pytest.exit.Exception:
            raise
        except Exception as error:
            faults.raise_if_the_programs(error)
            self._own.add_fault(error)

    def _close(self) -> None:
        with self._contained():
            self._host.close()

    def _on_launch(self, command: str) -> None:
        if self._host.report and _PYTHON.search(command) and "resource_tracker" not in command:
            self._host.report.add_uncovered(_CHILDREN)

    def _on_fork(self) -> None:
        if self._host.report and not environment.is_about_to_exec():
            self._host.report.add_uncovered(_CHILDREN)

    def _next_report(self) -> Report:
        """Begin a new report, and give the last one, which is now complete."""
        self._raised, self._expected = Counter(), Counter()
        report = Report(self._options.applied_to(self._settings)) if self._options.watch else None
        return self._host.switch_report(report)

    def _on_expected_error(self, expected: BaseException) -> None:
        try:
            for error in with_causes(expected):
                self._host.explain(error)  # for a marker that expects its kind
                self._expected.update(vars(error).pop(_EXPLAINED_BY, ()))
        except Exception as fault:
            self._own.add_fault(fault)
            self._expected = self._raised.copy()  # rather than fail the test for it

    def _mark(self, finding: Finding, error: BaseException) -> None:
        """On the error, and not the other way round: to keep an error would keep the tensors in its frames."""
        vars(error).setdefault(_EXPLAINED_BY, []).append((finding.kind, finding.location))
        self._raised[finding.kind, finding.location] += 1
