"""pytest's entry point. Every pytest run loads this module, so it imports nothing until `--torchsan` is given."""

from __future__ import annotations

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("torchsan", "in-place, view and copy bugs in PyTorch code")
    group.addoption("--torchsan", action="store_true", default=None, help="fail each test that causes a finding")
    group.addoption("--torchsan-strict", action="store_true", help="as --torchsan, and a hint fails its test too")
    group.addoption("--no-torchsan", action="store_false", dest="torchsan", default=None, help="override both flags")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "torchsan(expect=KINDS, ignore=KINDS, watch=True): under --torchsan, require findings of these kinds, "
        "allow findings of these kinds, or with watch=False leave the test unwatched",
    )
    is_on = config.getoption("torchsan")
    if is_on or (is_on is None and config.getoption("torchsan_strict")):
        _require_recent_pytest()
        from torchsan.plugins.pytest_hooks import Hooks

        config.pluginmanager.register(Hooks(config), "torchsan-hooks")


def _require_recent_pytest() -> None:
    import inspect

    import pluggy

    if not hasattr(pytest, "ExceptionInfo") or not hasattr(pytest.ExceptionInfo, "from_exception"):
        raise pytest.UsageError(f"--torchsan needs pytest 7.4 or later, and this is {pytest.__version__}")
    if "wrapper" not in inspect.signature(pytest.hookimpl).parameters:
        raise pytest.UsageError(f"--torchsan needs pluggy 1.2 or later, and this is {pluggy.__version__}")
