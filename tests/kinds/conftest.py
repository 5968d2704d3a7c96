import re

import pytest
from fix.conftest import project, server  # noqa: F401
from support.corpus import HOME, Program


def pytest_make_parametrize_id(val):
    return val.name if isinstance(val, Program) else None


@pytest.hookimpl(tryfirst=True)  # before `-m` chooses
def pytest_collection_modifyitems(items):
    places = [at for at, item in enumerate(items) if item.path.parent == HOME and _program_of(item)]
    for item in (items[at] for at in places):
        if "exhaustive" in _program_of(item).notes and item.path.name not in ("test_run.py", "test_check.py"):
            item.add_marker(pytest.mark.exhaustive)
    # The tests of one program share its runs, so they stay together, which keeps them in one process.
    ordered = sorted((items[at] for at in places), key=lambda item: _program_of(item).name)
    for at, item in zip(places, ordered, strict=True):
        items[at] = item


@pytest.fixture(autouse=True)
def skips_a_program_that_needs_a_later_pytorch(request):
    from support.programs import plain  # not earlier: --simcuda must act before torch is imported

    if program := _program_of(request.node):
        error = plain(program.source).error or ""
        if re.match(r"AttributeError: module 'torch[\w.]*' has no attribute", error):
            pytest.skip(error)


def _program_of(item):
    return item.callspec.params.get("program") if hasattr(item, "callspec") else None
