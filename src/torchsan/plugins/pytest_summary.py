"""The last lines of `pytest --torchsan`, from what the reports of its tests carry, in this process or from xdist."""

from collections import Counter
from typing import Any

import pytest

from torchsan.findings.formats.json import report_from_json
from torchsan.findings.formats.text import counted
from torchsan.findings.report import Report
from torchsan.run.summary import summarize

WATCHED, UNWATCHED, NO_TORCH = "watched", "unwatched", "no torch"


class Summary:
    """The pytest plugin that adds up the reports of all tests. `own` has the settings and the faults of our hooks."""

    def __init__(self, own: Report) -> None:
        self._own = own
        self._documents: list[Any] = []
        self._faults: dict[str, None] = {}
        self._tests: Counter[str] = Counter()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if document := getattr(report, "torchsan", None):
            self._documents.append(document)
        self._faults |= dict.fromkeys(getattr(report, "torchsan_faults", ()))
        if coverage := getattr(report, "torchsan_coverage", None):
            self._tests[coverage] += 1

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if terminalreporter.config.getoption("collectonly"):
            return
        try:
            text = self._text()
        except Exception as error:
            self._own.add_fault(error)
            text = "\n".join(["torchsan: no summary, because of a fault in torchsan itself:", *self._own.faults])
        terminalreporter.write_line(text)

    def _text(self) -> str:
        of_workers = Report()
        of_workers.faults += self._faults
        report = Report.merged([*map(report_from_json, self._documents), of_workers, self._own], self._own.settings)
        if self._tests[UNWATCHED]:
            remark = f"{self._tests[UNWATCHED]} of {counted(self._tests.total(), 'test')} went unwatched"
        else:
            remark = "" if self._tests[WATCHED] else "no test that ran imported torch"
        return summarize(report, remark=remark)
