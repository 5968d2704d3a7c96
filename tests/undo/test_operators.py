import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.simcuda_lacks("sparse tensors, and CUDA's own operators")
@pytest.mark.parametrize(
    ("job", "stride"),
    [
        ("writes", 17),
        ("watch", 17),
        *(pytest.param(job, 1, marks=pytest.mark.exhaustive) for job in ("writes", "watch", "operands")),
    ],
)
def test_pytorchs_operator_samples(job, stride, device):
    """Every write to an offset view leaves the gradient right, and watching changes no bit of any result."""
    command = [sys.executable, "-m", "support.operator_sweep", job, str(stride), device.type]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    outcome = json.loads(done.stdout.splitlines()[-1])
    assert outcome["failures"] == {}
    assert outcome["checked"] > 400 // stride
