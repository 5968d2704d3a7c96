"""Puts a small program through plain Python, `watch` and `check`, all in this process."""

import contextlib
import functools
import io
import re
import sys
import tempfile
import types
import warnings
from dataclasses import dataclass
from pathlib import Path

import torch
from support.corpus import HOME as HOME
from support.corpus import Verdict
from support.global_state import forget_live_saves
from support.results import Result, tensors_in

import torchsan
from torchsan.findings.report import Report
from torchsan.findings.settings import Settings
from torchsan.lint.command import check
from torchsan.source.paths import shown

_SCRATCH = tempfile.TemporaryDirectory()
_MAY_HOLD_GARBAGE = re.compile(r"empty|Tensor\(|\.new\(|resize_|skip_init")


@dataclass
class Outcome(Result):
    """One run of a program. If it was watched, `text` is its report as printed."""

    random_state: list[int]
    report: Report | None
    text: str


@functools.cache
def file_with(source, name="program.py"):
    """A file that holds this source, alone in its folder."""
    path = Path(tempfile.mkdtemp(dir=_SCRATCH.name)) / name
    path.write_text(source)
    return path


@functools.cache
def plain(source):
    """What the source gives without torchsan. Memory that it never writes holds NaN, so that results repeat."""
    with _empty_holds_nan() if may_hold_garbage(source) else contextlib.nullcontext():
        return run(file_with(source), watched=False)


@functools.cache
def watched(source):
    return run(file_with(source), watched=True)


@functools.cache
def checked(source):
    return check([str(file_with(source))], Settings())


def report_of(command, source):
    """The report of "run" or "check", which has met no fault of its own."""
    report = watched(source).report if command == "run" else checked(source)
    assert report.faults + report.problems == []
    return report


def entries(report):
    """Each finding and hint, with its verdict."""
    levels = {"blamed": report.findings, "hinted": getattr(report, "hints", [])}
    return [(Verdict(each.location.line, level, each.kind), each) for level in levels for each in levels[level]]


def verdicts(report):
    return sorted(verdict for verdict, _ in entries(report))


def may_hold_garbage(source):
    return _MAY_HOLD_GARBAGE.search(source) is not None


def run(path, *, watched, device="cpu", watch=torchsan.watch):
    torch.manual_seed(0)
    output, error, report = io.StringIO(), None, None
    with (
        _main_module(path) as names,
        contextlib.chdir(path.parent),
        contextlib.redirect_stdout(output),
        warnings.catch_warnings(action="ignore"),
        torch.enable_grad(),
    ):
        try:
            with default_device(device), watch() if watched else contextlib.nullcontext() as report:
                exec(compile(path.read_text(), str(path), "exec"), names)
        except Exception as raised:
            error = f"{type(raised).__name__}: {raised}"
        text = f"{report}\n".replace(shown(str(path)), path.name)
        return Outcome(output.getvalue(), error, tensors_in(names), torch.get_rng_state().tolist(), report, text)


def assert_watching_changed_nothing(source, unwatched, watched):
    assert watched.report.faults == []
    assert (watched.output, watched.error) == (unwatched.output, unwatched.error)
    assert watched.random_state == unwatched.random_state
    if not may_hold_garbage(source):
        assert repr(watched.tensors) == repr(unwatched.tensors)  # as text, in which NaN equals NaN


@contextlib.contextmanager
def default_device(device):
    """Unlike `torch.set_default_device`, this installs no function mode, which a program on a GPU would not have."""
    if device == "cpu":
        yield
        return
    torch.set_default_tensor_type(f"torch.{device}.FloatTensor")
    try:
        yield
    finally:
        torch.set_default_tensor_type("torch.FloatTensor")


@contextlib.contextmanager
def _main_module(path):
    """The globals of a new `__main__`. They are emptied afterwards, so that no graph of the program outlives it."""
    module, outer = types.ModuleType("__main__"), sys.modules["__main__"]
    module.__file__ = str(path)
    sys.modules["__main__"] = module
    try:
        yield vars(module)
    finally:
        sys.modules["__main__"] = outer
        vars(module).clear()
        forget_live_saves()  # a graph that has saved its own output is a cycle that Python cannot collect


@contextlib.contextmanager
def _empty_holds_nan():
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)
