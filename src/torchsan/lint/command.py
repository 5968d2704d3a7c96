"""`torchsan check`: files in, a report out."""

import gc
import os
import sys
from collections.abc import Iterator
from typing import NamedTuple

from torchsan.findings.finding import Finding
from torchsan.findings.report import Report
from torchsan.findings.settings import Settings
from torchsan.lint.analysis import analyse
from torchsan.lint.discovery import find_files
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
    for outcome in _outcomes(files):
        report.problems += outcome.problems
        report.faults += outcome.faults
        for finding in outcome.findings:
            report.add(finding)
    return report


def _outcomes(files: list[str]) -> Iterator[_Outcome]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = min(cores, len(files) // _FILES_PER_WORKER, 61)  # Windows allows no more
    done = 0
    if workers > 1:
        from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

        try:
            with ProcessPoolExecutor(workers) as pool:
                for outcome in pool.map(_check_file, files, chunksize=8):
                    done += 1
                    yield outcome
        except (OSError, NotImplementedError, BrokenExecutor):
            pass  # no processes to be had here, so do the rest in this one
    yield from map(_check_file, files[done:])


def _check_file(path: str) -> _Outcome:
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
        outcome.findings.extend(analyse(cells))
    except SourceError as error:
        outcome.problems.append(str(error))
    except RecursionError:
        outcome.problems.append(f"{shown(path)}: nested too deeply to check; the limit is some hundreds of levels")
    except Exception as error:
        outcome.faults.append(f"{shown(path)} was not checked: {type(error).__name__}: {error}")
    finally:
        sys.setrecursionlimit(limit)
        if collecting:
            gc.enable()
    return outcome
