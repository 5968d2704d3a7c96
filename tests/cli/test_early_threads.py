import subprocess
import sys

import pytest

PROGRAM = """
from concurrent.futures import ThreadPoolExecutor

def gradient():
    import torch
    w = torch.zeros(2, requires_grad=True)
    y = w.exp()
    y.data[1:] += 5
    y.sum().backward()
    return w.grad.tolist()

importer, bystander = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
bystander.submit(int).result()
print(importer.submit(gradient).result(), bystander.submit(gradient).result(), gradient())
"""


@pytest.mark.exhaustive
def test_threads_that_are_older_than_the_import_of_torch_are_protected(tmp_path):
    (tmp_path / "early.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "torchsan", "run", "--protect", "early.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (0, "[1.0, 1.0] [1.0, 1.0] [1.0, 1.0]\n"), done.stderr
