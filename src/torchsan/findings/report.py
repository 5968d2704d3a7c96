"""The findings of one run or one check."""

from __future__ import annotations

import os
import re
import threading
import traceback
from collections.abc import Callable, Iterable
from dataclasses import replace

from torchsan.findings import ignores
from torchsan.findings.contents import ReportContents
from torchsan.findings.finding import Finding
from torchsan.findings.formats import render
from torchsan.findings.formats.text import totals
from torchsan.findings.sample import least_watched
from torchsan.findings.settings import Settings
from torchsan.source.location import Line, Location, line_of

Callback = Callable[[Finding], object]

_MOST_FAULTS = 10
_FRAME = re.compile(r'(?m)^  File ".*", line \d+, in .*$')

# One lock for all reports, which leaves them picklable. Reentrant, since a finalizer may add a finding at any moment.
_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock  # the thread that held it does not exist in the child
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


class Report(ReportContents):
    """What `watch` found.

        with torchsan.watch() as report:
            train()
        for finding in report.findings:
            print(finding.kind, finding.location.line)

    `hints` holds what a correct program might do on purpose, and `failures` what should fail a test. `print(report)`
    shows each finding with its source, and each hint briefly; a notebook shows the same as HTML.
    """

    def __init__(
        self, settings: Settings | None = None, on_finding: Callback | None = None, on_hint: Callback | None = None
    ) -> None:
        super().__init__(settings or Settings())
        self.on_finding, self.on_hint = on_finding, on_hint
        self._seen: dict[tuple[str, Location], Finding | None] = {}  # None where it is silenced
        self._reported_at: dict[Line, list[Finding]] = {}
        self._shown_at: dict[Line, list[Finding]] = {}
        self._fault_origins: set[tuple[str, int]] = set()

    def add(self, finding: Finding) -> bool:
        """Record a finding or a hint, and say whether it is new: neither a repeat, which is counted, nor silenced.

        A finding supersedes a hint of the same kind at the same place, whichever comes first.
        """
        with _lock:
            if self.counts_repeat(finding):
                return False
            if not self.wants(finding.kind, finding.location, finding.former_kind):
                self._seen[finding.kind, finding.location] = None
                return False
            finding.notes += [note for note in ignores.mistakes(finding.location) if note not in finding.notes]
            self._insert(finding)
        if callback := self.on_hint if finding.is_hint else self.on_finding:
            callback(finding)
        return True

    def counts_repeat(self, repeat: Finding) -> bool:
        """Whether the report has no use for this one's text: it is known to be silenced or superseded, or is a repeat.

        A repeat is counted.
        """
        key = repeat.kind, repeat.location
        with _lock:
            if (first := self._seen.get(key)) is None:
                return key in self._seen
            if first.is_hint != repeat.is_hint:
                return repeat.is_hint
            first.count += repeat.count
            if repeat.ranks:
                first.ranks = sorted({*first.ranks, *repeat.ranks})
            return True

    def _insert(self, finding: Finding) -> None:
        if superseded := self._seen.get((finding.kind, finding.location)):
            self.hints.remove(superseded)
        self._seen[finding.kind, finding.location] = finding
        (self.hints if finding.is_hint else self.findings).append(finding)
        self._reported_at.setdefault(line_of(finding.location), []).append(finding)
        for line in _lines_shown_by(finding):
            self._shown_at.setdefault(line, []).append(finding)

    def sharing_a_line_with(self, finding: Finding) -> list[Finding]:
        """The findings and hints that are reported at a line which this one shows, or show the line that it is at."""
        with _lock:
            found = [each for line in _lines_shown_by(finding) for each in self._reported_at.get(line, ())]
            found += self._shown_at.get(line_of(finding.location), ())
            return [each for each in found if self._seen.get((each.kind, each.location)) is each]

    def add_fault(self, error: BaseException) -> None:
        """Record an error of torchsan's own, once for each line that raises, also after `clear`."""
        origins = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)][-1:]
        if self._fault_origins.isdisjoint(origins) and len(self.faults) < _MOST_FAULTS:
            self._fault_origins.update(origins)
            # What it happened during is the program's own error.
            self.faults.append("".join(traceback.format_exception(error, chain=False)))

    def add_uncovered(self, gap: str) -> None:
        """Record, once, a sentence on something that was not watched."""
        if gap not in self.uncovered:
            self.uncovered.append(gap)

    def wants(self, kind: str, location: Location, former_kind: str | None = None) -> bool:
        """Whether the settings and the ignore comments let such a finding through."""
        is_ignored = any(ignores.is_ignored(each, location) for each in (kind, former_kind) if each)
        return self.settings.wants(kind, location.path, former_kind) and not is_ignored

    def clear(self) -> None:
        with _lock:
            for record in (self.findings, self.hints, self.faults, self.problems, self._seen):
                record.clear()
            self._reported_at.clear()
            self._shown_at.clear()

    @classmethod
    def merged(cls, reports: Iterable[Report], settings: Settings | None = None) -> Report:
        """A new report with what several processes found. Each has filtered its own; `settings` is for `strict`."""
        whole = cls(settings)
        protected: dict[Location, tuple[int, int]] = {}
        for report in reports:
            for finding in report.findings_and_hints:
                if not whole.counts_repeat(finding):
                    whole._insert(replace(finding))
            whole.faults = _one_for_each_origin(whole.faults + report.faults)
            whole.uncovered = list(dict.fromkeys(whole.uncovered + report.uncovered))
            whole.problems += report.problems
            whole.sample = least_watched([whole.sample, report.sample])
            if report.protected is not None:
                for location, writes, size in report.protected:
                    earlier_writes, earlier_size = protected.get(location, (0, 0))
                    protected[location] = earlier_writes + writes, earlier_size + size
                whole.protected = [(location, *sums) for location, sums in protected.items()]
        return whole

    def __str__(self) -> str:
        return render(self, "text")

    def __repr__(self) -> str:
        return f"<torchsan report: {totals(self)}>"

    def _repr_html_(self) -> str:
        return render(self, "html")


def _lines_shown_by(finding: Finding) -> set[Line]:
    return {line_of(finding.location), *(line_of(each.location) for each in finding.related)}


def _one_for_each_origin(faults: list[str]) -> list[str]:
    first: dict[str, str] = {}
    for fault in faults:
        first.setdefault([fault, *_FRAME.findall(fault)][-1], fault)
    return list(first.values())
