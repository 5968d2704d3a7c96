"""The report of `watch()`, which has a flow besides its findings."""

from dataclasses import replace
from typing import Any

from torchsan.findings.report import Report
from torchsan.flow.log import FlowLog
from torchsan.flow.model import Flow


class ReportWithFlow(Report):
    """What `watch` found.

        with torchsan.watch() as report:
            train()
        for finding in report.findings:
            print(finding.kind, finding.location.line)

    `hints` holds what a correct program might do on purpose, and `failures` what should fail a test. `flow` says which
    loss trains which module. `print(report)` shows each finding with its source; a notebook shows the same as HTML.
    """

    def __init__(self, flow_log: FlowLog) -> None:
        super().__init__()
        self._flow: FlowLog | Flow = flow_log

    @property
    def flow(self) -> Flow:
        """Which terms of each loss reach which modules, and which optimizer steps them."""
        from torchsan.flow.summary import summarize

        if isinstance(self._flow, Flow):
            return self._flow
        flow = summarize(self._flow)
        return replace(flow, uncovered=(*flow.uncovered, *self.uncovered), faults=tuple(self.faults))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_flow": self.flow}  # the log holds code objects, which cannot be pickled
