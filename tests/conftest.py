import gc
import os
import sys

import pytest
import simcuda
from hypothesis import HealthCheck, settings
from simcuda.compiler import BuildError, Unavailable
from support.global_state import changes, forget_live_saves, global_state, has_live_saves

# The tests run side by side, so each keeps to one thread.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

WHY_NO_SIMCUDA = pytest.StashKey[str]()
FAKE_KEY_OWNER = pytest.StashKey[object]()


def pytest_addoption(parser):
    parser.addoption("--simcuda", action="store_true", help="run only the CUDA tests, on a stand-in device")
    parser.addoption("--fake-key-taken", action="store_true", help="trace as under a PyTorch that uses the Fake key")
    parser.addoption("--update-reports", action="store_true", help="write expected reports and generated tables anew")


def pytest_configure(config):
    if config.getoption("simcuda"):
        try:
            simcuda.install()
        except Unavailable as reason:
            config.stash[WHY_NO_SIMCUDA] = str(reason)
        except BuildError as error:
            pytest.exit(str(error), pytest.ExitCode.TESTS_FAILED)
    if config.getoption("fake_key_taken"):
        import torch

        if not torch._C._dispatch_has_backend_fallback(torch._C._dispatch_key_parse("Fake")):
            config.stash[FAKE_KEY_OWNER] = library = torch.library.Library("_", "IMPL")
            library.fallback(torch.library.fallthrough_kernel, "Fake")


def pytest_collection_modifyitems(config, items):
    kept, dropped = [], []
    for item in items:
        (kept if _is_selected(item) else dropped).append(item)
    items[:] = kept
    config.hook.pytest_deselected(items=dropped)
    for item in items:
        if WHY_NO_SIMCUDA in config.stash:
            item.add_marker(pytest.mark.skip(config.stash[WHY_NO_SIMCUDA]))
        elif config.getoption("simcuda") and (mark := item.get_closest_marker("simcuda_lacks")):
            item.add_marker(pytest.mark.skip(f"the stand-in CUDA device lacks {mark.args[0]}"))


def pytest_collection_finish():
    gc.freeze()  # or each full collection and each search of the heap would go through all tests and their imports


def _is_selected(item):
    needs_cuda, needs_simcuda = (item.get_closest_marker(name) is not None for name in ("cuda", "simcuda"))
    if item.config.getoption("simcuda"):
        return needs_cuda or needs_simcuda
    if needs_cuda and not needs_simcuda:
        import torch

        return torch.cuda.is_available()
    return not needs_simcuda


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    import torch

    return torch.device(request.param)


@pytest.fixture(autouse=True)
def leaves_no_global_state(request):
    """So that a test passes alone as it does after others."""
    before = global_state()
    yield
    has_failed = hasattr(sys, "last_traceback")  # which keeps the test's variables alive
    may_leak = has_failed or request.node.get_closest_marker("leaks_a_graph")
    leaks_a_graph = not may_leak and has_live_saves()
    forget_live_saves()
    assert not leaks_a_graph, "a graph that this test made under watch or protect is still alive"
    assert changes(before, global_state()) == {}, "this test changed the state of the process"
