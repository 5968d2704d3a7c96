"""`torchsan flow`: a run that looks for no findings, ends the program early, and writes where its gradients went."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from torchsan import runner
from torchsan.findings.formats.escape import inert
from torchsan.findings.output import Output, OutputError
from torchsan.findings.report import Report
from torchsan.findings.settings import Settings
from torchsan.flow import text, wording
from torchsan.flow.enough import MOST_CALLS, Enough
from torchsan.flow.model import Flow
from torchsan.run.command import MainWatcher, make_plan
from torchsan.source.paths import shown


class FlowWatcher(MainWatcher):
    """The watcher of the main process under `torchsan flow`. It shows the flow of one process of the job."""

    def __init__(self, steps: int | None, output: Output) -> None:
        # The recorder ends the run, once it has seen the step after the last call. If it faults, the plan does.
        most = steps or MOST_CALLS
        plan, rank = make_plan(Settings(select=frozenset()), protect=False, fail_fast=False, steps=most + 1)
        super().__init__(replace(plan, flow=Enough(steps)), None, rank)
        self._flow_output = output if rank is None or rank.number == 0 else None
        self._error_name: str | None = None
        self._real_stdout: int | None = None

    def start(self) -> None:
        output = self._flow_output
        if output and output.is_file and os.path.exists(output.path):
            # If this run is killed, an earlier one's flow must not pass for its own.
            self._write_flow(output, Flow(ending="the program had not ended when this was written"))
        if output and output.is_stdout and output.format != "text":
            with contextlib.suppress(OSError):  # the program's own output would spoil the document
                self._real_stdout = os.dup(1)
                os.dup2(2, 1)
        super().start()

    def explain(self, error: BaseException) -> None:
        self._error_name = type(error).__name__
        super().explain(error)

    def _before_exec(self, file: str, arguments: Sequence[Any], variables: Mapping[Any, Any]) -> None:
        if self.in_main:
            self.report.add_uncovered(f"the program that it went on with, {os.fsdecode(file)}")
        self.finish(0, "replaced by exec")

    def _write_results(self, report: Report, status: int, remark: str) -> int:
        own, ending = self.own_flow(), self._ending(status, remark)
        flows = [flow for flow in (own, *self.plan.workers.flows()) if flow.backwards]
        self.job.remove_folder()
        flow = flows[0] if flows else own
        gaps = [*flow.uncovered, *report.uncovered]
        if len(flows) > 1:
            gaps.append(f"the backward calls of {len(flows) - 1} more of the job's processes; one is shown")
        if self._rank:
            gaps.append("the other ranks; rank 0 is shown")
        flow = replace(flow, ending=ending, uncovered=tuple(gaps), faults=tuple(report.faults))
        if self._real_stdout is not None:
            os.dup2(self._real_stdout, 1)
        write_status = self._write_flow(self._flow_output, flow) if self._flow_output else 0
        if self._real_stdout is not None:
            os.dup2(2, 1)
        if self._flow_output and self._flow_output.is_file and not write_status:
            self.console.write(inert(f"torchsan: wrote {shown(self._flow_output.path)}: {wording.headline(flow)}"))
        return status or write_status

    def _ending(self, status: int, remark: str) -> str:
        if self.stopper.stopped or self.stopper.request.is_granted:
            return "then the program was stopped"
        if remark in ("interrupted", "terminated", "replaced by exec"):
            return f"the program was {remark}"
        if self._error_name:
            return f"the program raised {self._error_name}"
        return f"the program exited with status {status}" if status else remark or "the program ran to its end"

    def _write_flow(self, output: Output, flow: Flow) -> int:
        def render(color: bool) -> str:
            if output.format != "text":
                return flow.render(output.format) + "\n"
            return "\n" * output.is_stdout + text.render(flow, color) + "\n"  # the program may have left a line open

        try:
            output.write_text(render)
        except OutputError as error:
            self.console.write(f"torchsan: error: {error}")
            return runner.USAGE_ERROR
        return 0
