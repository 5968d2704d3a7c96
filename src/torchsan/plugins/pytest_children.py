"""Notices the Python processes that tests start. Their findings do not reach pytest, so the summary says so."""

from __future__ import annotations

import functools
import os
import re
import subprocess
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from typing import Any

import pytest

_PYTHON = re.compile(r"python[\d.]*[tw]?(\.exe)?", re.IGNORECASE)


def on_python_child(callback: Callable[[], object], patch: pytest.MonkeyPatch) -> None:
    start, construct = BaseProcess.start, subprocess.Popen.__init__

    @functools.wraps(start)
    def starting(self: BaseProcess) -> None:
        __tracebackhide__ = True
        start(self)
        callback()

    @functools.wraps(construct)
    def constructing(self: Any, *args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        construct(self, *args, **kwargs)
        words = self.args if isinstance(self.args, list | tuple) else str(self.args).split()
        if any(_PYTHON.fullmatch(os.path.basename(str(word))) for word in words):
            callback()

    patch.setattr(BaseProcess, "start", starting)
    patch.setattr(subprocess.Popen, "__init__", constructing)
