"""The pytest plugin that runs a sample of a library's tests, each seeded and timed, and writes down the results."""

import json
import os
import random
import signal
import socket
import sys
from collections.abc import Generator
from pathlib import Path
from types import FrameType
from typing import Any

import hypothesis
import numpy
import pytest
import torch

from ecosystem.sampling import sample

_SECONDS_OF_A_HANG = 120
# A test that has shown a reviewed entry must get as far again on a slower machine.
_EXTRA_TIME_FOR_NAMED_TESTS = 3


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--job", type=Path, help="a JSON file with size, seed, named, seconds and output")


def pytest_configure(config: pytest.Config) -> None:
    hypothesis.settings.register_profile("sample", derandomize=True, deadline=None, database=None, max_examples=5)
    hypothesis.settings.load_profile("sample")
    socket.getaddrinfo = lambda *args, **kwargs: pytest.skip("it would open a connection")
    config.pluginmanager.register(Sample(**json.loads(config.getoption("job").read_text())))


@pytest.fixture(autouse=True, scope="session")
def _names_for_doctests(doctest_namespace: dict[str, Any]) -> None:
    """Source distributions tend to lack the conftest.py that gives these."""
    doctest_namespace.update(torch=torch, np=numpy, Tensor=torch.Tensor, kornia=sys.modules.get("kornia"))


class Sample:
    """Runs `size` tests and the `named` ones. It writes each one's outcome and torchsan's reports to `output`."""

    def __init__(self, size: int, seed: int, named: list[str], seconds: float, output: str) -> None:
        self._size, self._seed, self._named, self._seconds, self._output = size, seed, set(named), seconds, output
        self._source = os.path.join(os.getcwd(), "")
        self._results: dict[str, dict[str, Any]] = {}
        self._was_stopped = False

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        chosen = sample((item.nodeid for item in items), self._size, self._seed) | self._named
        items[:] = [item for item in items if item.nodeid in chosen]

    def pytest_collectstart(self) -> None:
        _seed_generators()  # for the tensors in a test's parameters

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        _seed_generators()
        self._results[nodeid] = {"outcome": "passed", "reports": [], "faults": []}
        self._was_stopped = False

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        signal.signal(signal.SIGPROF, self._stop)
        signal.signal(signal.SIGALRM, self._stop)
        seconds = self._seconds * (_EXTRA_TIME_FOR_NAMED_TESTS if item.nodeid in self._named else 1)
        signal.setitimer(signal.ITIMER_PROF, seconds, 0.01)  # CPU time, so that a busy machine gets as far
        signal.alarm(_SECONDS_OF_A_HANG)
        try:
            return (yield)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
            signal.alarm(0)

    def _stop(self, number: int, frame: FrameType | None) -> None:
        # Wait for a line of the library's: an import or a hook that is cut short would upset the later tests.
        if number == signal.SIGALRM or (frame and frame.f_code.co_filename.startswith(self._source)):
            self._was_stopped = True
            pytest.skip("it ran out of time")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        result = self._results[report.nodeid]
        result["faults"] += getattr(report, "torchsan_faults", [])
        if found := getattr(report, "torchsan", None):
            result["reports"].append(found)
        # For a finding in a test that would pass, torchsan calls `pytest.fail`, whose text is then the finding's.
        is_failed_for_a_finding = found and any(
            report.longreprtext.startswith(f"{each['severity']}[{each['kind']}]") for each in found["findings"]
        )
        if self._was_stopped:
            result["outcome"] = "stopped"
        elif report.failed and not is_failed_for_a_finding:
            result["outcome"] = "failed"
        elif report.skipped and result["outcome"] == "passed":
            result["outcome"] = "skipped"

    def pytest_sessionfinish(self) -> None:
        Path(self._output).write_text(json.dumps(self._results))


def _seed_generators() -> None:
    """So that a test meets the same numbers in every sample. The doctests of torchmetrics expect this seed."""
    for seed in (random.seed, numpy.random.seed, torch.manual_seed):
        seed(42)
