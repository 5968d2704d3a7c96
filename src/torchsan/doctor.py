"""`torchsan doctor`: what a bug report needs to know of an installation, and a quick test on each device."""

from __future__ import annotations

import contextlib
import importlib.metadata
import platform
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from torchsan import __version__
from torchsan.findings.formats.escape import inert
from torchsan.findings.report import Report

if TYPE_CHECKING:
    import torch

_PACKAGES = ("executing", "rich", "pathspec", "numpy", "numba", "triton", "pytest")


class _SelfTestFailed(Exception):
    """A test on a device gave the wrong result."""


def doctor() -> int:
    """Print one fact a line, unbuffered, since a broken driver may kill the process. Gives the exit status."""
    all_passed = True
    for topic, fact, has_passed in _facts():
        print(f"{topic:10}{inert(fact)}", flush=True)
        all_passed &= has_passed
    return int(not all_passed)


def _facts() -> Iterator[tuple[str, str, bool]]:
    yield "torchsan", __version__, True
    yield "python", f"{platform.python_version()} ({sys.implementation.name}) on {platform.platform()}", True
    yield "packages", ", ".join(_installed()), True
    try:
        import torch
    except Exception as error:
        yield "torch", f"cannot be imported: {_described(error)}", False
        return
    yield "torch", f"{torch.__version__} ({_build()})", True
    try:
        yield from _tracing()
    except Exception as error:
        yield "tracing", f"does not work: {getattr(error, 'reason', None) or _described(error)}", False
        return
    for device in _devices():
        results = [_attempt(name, test, device) for name, test in (("finding", _finds), ("protecting", _protects))]
        yield str(device), "; ".join(text for text, _ in results) + _name_of(device), all(ok for _, ok in results)


def _installed() -> Iterator[str]:
    for name in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            yield f"{name} {importlib.metadata.version(name)}"


def _build() -> str:
    import torch

    kits = {"ROCm": "hip", "CUDA": "cuda", "XPU": "xpu"}
    versions = ((kit, getattr(torch.version, field, None)) for kit, field in kits.items())
    return next((f"built for {kit} {version}" for kit, version in versions if version), "built without CUDA")


def _tracing() -> Iterator[tuple[str, str, bool]]:
    from torchsan.trace import tracer
    from torchsan.trace.patch_table import patches

    chosen = tracer.current()
    why = f", as {tracer.VARIABLE} asks" if tracer.wanted() else ""
    yield "tracing", f"{chosen.name}, by {chosen.method}{why}", True
    for reason in tracer.rejected:
        yield "", f"not used: {reason}", True
    patches.acquire()
    applied = len(patches.applied)
    patches.release()
    yield "patches", f"{applied} applied, {len(patches.missing) or 'none'} missing", True
    for patch in patches.missing:
        yield "", f"{patch.name}: {patch.if_missing.consequence}", not patch.if_missing.is_gap


def _devices() -> Iterator[torch.device]:
    import torch

    yield torch.device("cpu")
    with warnings.catch_warnings(action="ignore"):  # a build for a GPU warns where there is none
        accelerator = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
        count = torch.accelerator.device_count() if accelerator else 0
    for index in range(count):
        assert accelerator is not None
        yield torch.device(accelerator.type, index)


def _name_of(device: torch.device) -> str:
    import torch

    with contextlib.suppress(Exception):
        return f" ({torch.get_device_module(device).get_device_name(device)})"
    return ""


def _attempt(name: str, test: Callable[[torch.device], None], device: torch.device) -> tuple[str, bool]:
    try:
        test(device)
    except Exception as error:
        return f"{name} FAILED: {error if isinstance(error, _SelfTestFailed) else _described(error)}", False
    return f"{name} works", True


def _described(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"


def _gradient(device: torch.device, *, is_silent: bool) -> list[float]:
    """That of `exp` at 0, whose saved result is overwritten: through an index on the host, or through `.data`."""
    import torch

    w = torch.zeros(4, device=device, requires_grad=True)
    y = w.exp()
    if is_silent:
        y.data[1:3].mul_(2)
    else:
        y[torch.tensor([1, 2], device="cpu")] += 5
    (gradient,) = torch.autograd.grad(y.sum(), w)
    return gradient.tolist()


def _finds(device: torch.device) -> None:
    from torchsan.checks.session import Session

    for is_silent, kind in (False, "saved-overwritten"), (True, "untracked-write"):
        session, error = Session(Report()), None
        session.start()
        try:
            _gradient(device, is_silent=is_silent)
        except RuntimeError as raised:
            error = raised
        finally:
            session.stop()
        report = session.report
        if report.faults:
            raise _SelfTestFailed(report.faults[0].strip().splitlines()[-1])
        if error is not None and not report.findings:
            raise error
        found = [(each.kind, each.facts.get("operation") is not None) for each in report.findings]
        if found != [(kind, True)]:
            raise _SelfTestFailed(f"expected {kind} with its write, and got {found or 'no finding'}")


def _protects(device: torch.device) -> None:
    from torchsan.undo.protection import protect

    for is_silent in False, True:
        with warnings.catch_warnings(action="ignore"), protect():  # of missing patches, which are listed above
            gradient = _gradient(device, is_silent=is_silent)
        if gradient != [1, 1, 1, 1]:
            raise _SelfTestFailed(f"the gradient is {gradient}, and should be all ones")
