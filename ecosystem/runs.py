"""Runs `torchsan check` on a library, and its tests under `pytest --torchsan`, each in a process of its own."""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from ecosystem.libraries import Library, requirements_of, source_of
from ecosystem.reviewed import Entry
from torchsan.findings.formats import render_text
from torchsan.findings.formats.json import report_from_json


@dataclass
class Run:
    """What one command of torchsan said about one library."""

    library: Library
    command: str
    source: Path
    seen: dict[Entry, str] = field(default_factory=dict)
    """Each finding and hint, with its full text."""
    errors: list[str] = field(default_factory=list)
    """Faults of torchsan, tests that watching broke, and commands that did not finish."""
    outcomes: Counter[str] = field(default_factory=Counter)
    _fault_origins: set[str] = field(default_factory=set, init=False)

    def add(self, document: dict[str, Any], test: str = "") -> None:
        """Take in a JSON report."""
        report = report_from_json(document)
        self.add_faults(report.faults)
        for finding in report.findings_and_hints:
            path = Path(finding.location.path)
            # The path of an installed file differs between machines, up to `site-packages`.
            file = path.relative_to(self.source) if path.is_relative_to(self.source) else path
            entry = Entry(
                self.library.release,
                self.command,
                file.as_posix().rpartition("site-packages/")[2],
                finding.location.cell or 0,
                finding.location.line,
                finding.kind,
                finding.is_hint,
                test=test,
            )
            self.seen.setdefault(entry, render_text(finding))

    def add_faults(self, faults: Iterable[str]) -> None:
        for fault in faults:
            # One for each line that raises: its message may differ from test to test.
            origin = [fault, *re.findall(r'File ".*", line \d+', fault)][-1]
            if origin not in self._fault_origins:
                self._fault_origins.add(origin)
                self.errors.append(f"a fault in torchsan:\n{fault}")


@dataclass(frozen=True)
class Job:
    """Which tests `sample_plugin.py` runs: a seeded sample of `size`, and the `named` ones."""

    size: int
    seed: int
    named: list[str]
    seconds: float


class Unfinished(Exception):
    """A command crashed, or could not collect the tests."""


def run_check(library: Library, cache: Path) -> Run:
    run = Run(library, "check", source_of(library, cache))
    paths = [str(run.source / path) for path in library.check]
    command = [sys.executable, "-m", "torchsan", "check", "--format", "json", *paths]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    if not process.stdout:
        raise Unfinished(process.stderr)
    document = json.loads(process.stdout)
    run.add(document)
    run.errors += document["problems"]
    return run


def run_tests(library: Library, cache: Path, job: Job) -> Run:
    run = Run(library, "tests", source_of(library, cache))
    results = _pytest(library, cache, job, "watched", "--torchsan")
    run.outcomes.update(result["outcome"] for result in results.values())
    if not run.outcomes["passed"]:
        run.errors.append(f"no test passed; see {cache / library.release / 'watched.log'}")
    # An entry names the first test that shows it, so those that ran to their end go first.
    for test, result in sorted(results.items(), key=lambda pair: pair[1]["outcome"] == "stopped"):
        run.add_faults(result["faults"])
        for document in result["reports"]:
            run.add(document, test)

    failed = [test for test, result in results.items() if result["outcome"] == "failed"]
    # Alone is cheap, and clears most. The whole sample then clears those that an earlier test has upset.
    for plain_job in (replace(job, size=0, named=failed), job):
        if failed:
            plain = _pytest(library, cache, plain_job, "plain")
            failed = [test for test in failed if plain[test]["outcome"] == "passed"]
    run.errors += [f"passes plainly and fails when watched: {test}" for test in failed]
    return run


def _pytest(library: Library, cache: Path, job: Job, name: str, *flags: str) -> dict[str, Any]:
    """The result of each test. pytest's own output goes to NAME.log, beside the library's source."""
    source = source_of(library, cache)
    job_file, output, log = (source.with_name(name + suffix) for suffix in (".job.json", ".json", ".log"))
    job_file.write_text(json.dumps(asdict(job) | {"output": str(output)}))
    output.unlink(missing_ok=True)
    folders = [source, source / "src", requirements_of(library, cache), Path(__file__).parents[1]]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, folders)),
        "PYTHONHASHSEED": "0",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "HF_HUB_OFFLINE": "1",
        "CUDA_VISIBLE_DEVICES": "",
        "OMP_NUM_THREADS": "1",
    }
    command = [
        *(sys.executable, "-m", "pytest", "-q", "--tb=short", "--color=no", "--disable-warnings", "--durations=10"),
        # The library's own settings ask for plugins that are not here.
        *("-c", os.devnull, f"--rootdir={source}", f"--confcutdir={source}", "-p", "no:cacheprovider"),
        *("-o", "doctest_optionflags=ELLIPSIS NORMALIZE_WHITESPACE NUMBER"),
        *("-p", "torchsan.plugins.pytest_plugin", "-p", "ecosystem.sample_plugin", f"--job={job_file}"),
        *flags,
        *library.pytest,
    ]
    with log.open("w") as stream:
        status = subprocess.call(command, cwd=source, env=environment, stdout=stream, stderr=subprocess.STDOUT)
    if status not in (0, 1) or not output.exists():
        raise Unfinished(f"pytest ended with status {status}; see {log}")
    results: dict[str, Any] = json.loads(output.read_text())
    return results
