"""torchsan as a user gets it: installed in a new environment, and run far from the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from torchsan.findings.registry import KINDS

pytestmark = pytest.mark.exhaustive

ROOT = Path(__file__).parents[2]
TORCH = f"torch=={torch.__version__.partition('+')[0]}"
CONVOLVE = """
import importlib.util, json, torch, torchsan
x, weight = torch.rand(2, 3, 8, 8), torch.rand(4, 3, 3, 3)
kernel = lambda patch, weight: (patch - weight).abs()
patches = x.unfold(2, 3, 1).unfold(3, 3, 1)[:, None]
expected = kernel(patches, weight[:, :, None, None]).sum((2, 5, 6))
torch.testing.assert_close(torchsan.conv2d(x, weight, kernel_fn=kernel), expected)
print(json.dumps([torchsan.__file__, importlib.util.find_spec("numba") is not None]))
"""


def call(*command, folder, status=0):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHONPATH", "PYTEST_"))}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=1200)
    assert done.returncode == status, done.stdout + done.stderr
    return done


@pytest.fixture(params=["wheel", "git"])
def url(request, tmp_path):
    if request.param == "wheel":
        call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT, folder=tmp_path)
        return next(tmp_path.glob("torchsan-*.whl")).as_uri()
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    return ROOT.as_uri().replace("file://", "git+file://localhost", 1)  # older pips refuse a URL without a host


@pytest.fixture
def programs(tmp_path):
    """Where the programs of a new environment are. It has torch, so that pip does not choose another."""
    call(sys.executable, "-m", "venv", "environment", folder=tmp_path)
    programs = tmp_path / "environment" / ("Scripts" if os.name == "nt" else "bin")
    call(programs / "pip", "install", "--no-compile", TORCH, folder=tmp_path)
    yield programs
    shutil.rmtree(programs.parent)


def test_an_install_works_without_and_with_the_fast_extra(url, programs, tmp_path):
    shutil.copy(ROOT / "examples" / "channel_mean.py", tmp_path)

    def run(program, *words, status=0):
        return call(programs / program, *words, folder=tmp_path, status=status)

    for extra in ("", "[fast]"):
        run("pip", "install", "--no-compile", f"torchsan{extra} @ {url}")
        run("pip", "check")
        found = run("torchsan", "run", "channel_mean.py", status=1).stderr
        assert "error[saved-overwritten]" in found
        assert "--> channel_mean.py:21:9, in Fuse.forward" in found
        assert "a fault in torchsan" not in found
        assert "gradient norms" in run("torchsan", "run", "--protect", "channel_mean.py").stdout
        for kind in KINDS:
            assert "The cure" in run("torchsan", "explain", kind).stdout
        home, has_numba = json.loads(run("python", "-c", CONVOLVE).stdout)
        assert (Path(home).is_relative_to(programs.parent), has_numba) == (True, bool(extra))
        assert (Path(home).parent / "py.typed").exists()

    isolated = run("torchsan", "run", "--", programs / "python", "-I", "channel_mean.py", status=1).stderr
    assert "error[saved-overwritten]" in isolated  # by torchsan.pth

    run("pip", "install", "--no-compile", "pytest")
    (tmp_path / "test_it.py").write_text("def test_it():\n    import channel_mean")
    assert "error[saved-overwritten]" in run("pytest", "--torchsan", status=1).stdout
    assert "Rewrite" not in run("torchsan", "run", "-m", "pytest", "--collect-only").stdout
