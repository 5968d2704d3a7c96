import functools
import re

import pytest
from fix.conftest import project, server  # noqa: F401
from support.corpus import HOME


def pytest_make_parametrize_id(val, argname):
    return val.name if argname == "program" else None


def pytest_collection_modifyitems(items):
    places = [at for at, item in enumerate(items) if item.path.parent == HOME and _program_of(item)]
    # The tests of one program share its runs, so they stay together, which keeps them in one process.
    ordered = sorted((items[at] for at in places), key=lambda item: _program_of(item).name)
    for at, item in zip(places, ordered, strict=True):
        items[at] = item
        path = _program_of(item).path
        if f"{path.parent.name}/{path.stem} {item.originalname}" in _known_failures(path.parents[1]):
            item.add_marker(pytest.mark.xfail(reason="listed in known_failures.txt", strict=False))


@pytest.fixture(autouse=True)
def skips_a_program_that_needs_a_later_pytorch(request):
    from support.programs import plain  # not earlier: --simcuda must act before torch is imported

    if program := _program_of(request.node):
        error = plain(program.source).error or ""
        if re.match(r"AttributeError: module 'torch[\w.]*' has no attribute", error):
            pytest.skip(error)


def _program_of(item):
    return item.callspec.params.get("program") if hasattr(item, "callspec") else None


@functools.cache
def _known_failures(folder):
    path = folder / "known_failures.txt"
    return {line.partition("  #")[0] for line in path.read_text().splitlines()} if path.exists() else set()
