"""What `pytest --torchsan` does: a report for each test, and a verdict at the end of each of its phases."""

from __future__ import annotations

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
from torchsan.plugins.pytest_children import on_python_child
from torchsan.plugins.pytest_marker import MarkerError, Wishes
from torchsan.plugins.pytest_raises import on_expected_error, with_causes
from torchsan.plugins.pytest_summary import NO_TORCH, UNWATCHED, WATCHED, Summary
from torchsan.plugins.relay import Relay
from torchsan.source.location import Location
from torchsan.trace import faults
from torchsan.trace.tracebacks import hide_scaffolding

_EXPLAINED_BY = "_torchsan_findings"
_CHILDREN = "the Python processes that tests started; `torchsan run -m pytest` watches those too"


class Hooks:
    def __init__(self, config: pytest.Config) -> None:
        try:
            self._settings = Settings.load(config.rootpath)
        except SettingsError as error:
            raise pytest.UsageError(f"torchsan: {error}") from None
        self._relay = Relay(lambda reason: pytest.exit(reason, pytest.ExitCode.USAGE_ERROR), self._mark)
        self._wishes = Wishes(watch=False)
        self._is_in_test = False
        self._raised: Counter[tuple[str, Location]] = Counter()  # sightings that came with an error
        self._excused: Counter[tuple[str, Location]] = Counter()  # those whose errors the test expected
        self._charged: Report | None = None  # against the phase that has just ended
        self._is_shown = False  # those findings, as the failure's own text
        self._coverage = ""  # of that phase, if it was a test's call
        self._own = Report()  # for the faults of this class
        config.pluginmanager.register(Summary(self._own), "torchsan-summary")
        patch = pytest.MonkeyPatch()
        on_expected_error(self._excuse, patch)
        on_python_child(self._note_child, patch)
        config.add_cleanup(patch.undo)
        config.add_cleanup(self._close)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        problem, self._wishes = None, Wishes()
        with self._contained():
            try:
                self._wishes = Wishes.of(item.iter_markers("torchsan"))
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
        self._is_shown, self._charged, self._coverage = False, None, ""
        if call.when == "call" and not self._is_in_test:
            self._coverage = WATCHED if self._relay.session else UNWATCHED if "torch" in sys.modules else NO_TORCH
        if self._wishes.watch:
            with self._contained():
                self._judge(item, call)

    def _judge(self, item: pytest.Item, call: pytest.CallInfo[None]) -> None:
        error = call.excinfo.value if call.excinfo else None
        if isinstance(error, Exception):
            for each in with_causes(error):
                self._relay.explain(each)
            hide_scaffolding(error)
            if error.__traceback__:
                call.excinfo = pytest.ExceptionInfo.from_exception(error)
        if self._is_in_test or (call.when == "setup" and error is None):
            return  # a subtest, or fixtures: the test answers for them
        # A doctest that passes has shown each of its errors.
        excused = self._raised if isinstance(item, pytest.DoctestItem) and error is None else self._excused
        report = self._next_report()
        charged = self._charged = Report()
        charged.faults, charged.uncovered = report.faults, report.uncovered
        for finding in report.findings:
            count = finding.count - excused[finding.kind, finding.location]
            if count > 0 and finding.kind not in self._wishes.expect:
                charged.findings.append(replace(finding, count=count))
        complaints = [render_text(finding) for finding in charged.findings]
        if call.when == "call" and error is None:
            missing = self._wishes.expect - {finding.kind for finding in report.findings}
            complaints += [f"torchsan found no {kind}, which the marker expects" for kind in sorted(missing)]
        if complaints and (error is None or isinstance(error, pytest.skip.Exception)):
            try:
                pytest.fail("\n\n".join(complaints), pytrace=False)
            except pytest.fail.Exception:
                call.excinfo, self._is_shown = pytest.ExceptionInfo.from_current(), True

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, Any]:
        result = yield
        if self._charged is not None:
            with self._contained():
                self._attach(self._charged, result)
        # xdist sends such attributes along.
        result.torchsan_coverage, result.torchsan_faults = self._coverage, list(self._own.faults)
        return result

    def _attach(self, charged: Report, result: Any) -> None:
        if not result.failed:  # marked xfail
            charged.findings = []
        if charged.findings and not self._is_shown:
            text = "\n\n".join(map(render_text, charged.findings))
            if hasattr(result.longrepr, "addsection"):
                result.longrepr.addsection("torchsan", text)
            else:
                result.sections.append(("torchsan", text))
        if charged.findings or charged.faults or charged.uncovered:
            result.torchsan = report_to_json(charged, show=str)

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
            self._relay.close()

    def _note_child(self) -> None:
        report = self._relay.report
        if report is not None and _CHILDREN not in report.uncovered:
            report.uncovered.append(_CHILDREN)

    def _next_report(self) -> Report:
        """Begin a new report, and give the last one, which is now complete."""
        self._raised, self._excused = Counter(), Counter()
        return self._relay.hand_over(Report(self._wishes.applied_to(self._settings)) if self._wishes.watch else None)

    def _excuse(self, expected: BaseException) -> None:
        try:
            for error in with_causes(expected):
                self._relay.explain(error)  # for a marker that expects its kind
                self._excused.update(vars(error).pop(_EXPLAINED_BY, ()))
        except Exception as fault:
            self._own.add_fault(fault)
            self._excused = self._raised.copy()  # rather than fail the test for it

    def _mark(self, finding: Finding, error: BaseException) -> None:
        """On the error, and not the other way round: to keep an error would keep the tensors in its frames."""
        vars(error).setdefault(_EXPLAINED_BY, []).append((finding.kind, finding.location))
        self._raised[finding.kind, finding.location] += 1
