"""`torchsan check`: files in, a report out."""

import gc
import os
import sys
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from torchsan.findings.finding import Finding
from torchsan.findings.report import Report
from torchsan.findings.settings import Settings
from torchsan.lint.analysis import analyse
from torchsan.lint.discovery import find_files
from torchsan.lint.project import Project
from torchsan.source.files import SourceError, read
from torchsan.source.paths import shown

_FILES_PER_WORKER = 24  # fewer do not pay for starting it


class _Outcome(NamedTuple):
    """What came of checking one file: `problems` are the file's, and `faults` are torchsan's own."""

    findings: list[Finding]
    problems: list[str]
    faults: list[str]


def check(paths: list[str], settings: Settings) -> Report:
    """Check files and folders, or the working directory if none is given."""
    report = Report(settings)
    files = sorted(find_files(paths or ["."], settings, report.problems))
    found: dict[tuple[str, int, int, int, str], Finding] = {}  # several files may lead to the same one
    for outcome in _outcomes(files):
        report.problems += outcome.problems
        report.faults += outcome.faults
        for finding in outcome.findings:
            at = finding.location
            key = at.path, at.cell or 0, at.line, at.column, finding.kind
            if key not in found or (found[key].is_hint and not finding.is_hint):
                found[key] = finding
    for key in sorted(found):
        report.add(found[key])
    return report


def _outcomes(files: list[str]) -> Iterator[_Outcome]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = min(cores, len(files) // _FILES_PER_WORKER, 61)  # Windows allows no more
    done = 0
    if workers > 1:
        from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

        try:
            with ProcessPoolExecutor(workers) as pool:
                for outcome in pool.map(_check_in_worker, files, chunksize=8):
                    done += 1
                    yield outcome
        except (OSError, NotImplementedError, BrokenExecutor):
            pass  # no processes to be had here, so do the rest in this one
    project = Project()
    gc.freeze()
    try:
        yield from (_check_file(path, project) for path in files[done:])
    finally:
        gc.unfreeze()


@cache
def _project_of_worker() -> Project:
    gc.freeze()
    return Project()


def _check_in_worker(path: str) -> _Outcome:
    return _check_file(path, _project_of_worker())


def _check_file(path: str, project: Project) -> _Outcome:
    outcome = _Outcome([], [], [])
    # A syntax tree is many objects and no garbage: collecting while it grows would double the time to parse.
    collecting, limit = gc.isenabled(), sys.getrecursionlimit()
    gc.disable()
    try:
        cells = []
        for source in read(path):
            try:
                cells.append((source, source.parse()))
            except SourceError as error:  # the notebook's other cells are still checked
                outcome.problems.append(str(error))
        sys.setrecursionlimit(max(limit, 3000))
        outcome.findings.extend(analyse(cells, project))
    except SourceError as error:
        outcome.problems.append(str(error))
    except RecursionError:
        outcome.problems.append(f"{shown(path)}: nested too deeply to check; the limit is some hundreds of levels")
    except Exception as error:
        outcome.faults.append(f"{shown(path)} was not checked: {type(error).__name__}: {error}")
    finally:
        sys.setrecursionlimit(limit)
        if collecting:
            gc.collect()
            gc.freeze()  # the trees of imported files stay, and need not be searched for garbage again
            gc.enable()
    return outcome
