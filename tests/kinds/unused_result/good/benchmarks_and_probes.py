import contextlib
import time

import torch

x = torch.randn(8, 8)
for _ in range(2):
    x.add(1)  # warm-up
start = time.perf_counter()
for _ in range(3):
    torch.relu(x)
    x.mul(2).add(1)
    x[[0, 1]].mul_(2)
elapsed = time.perf_counter() - start


def fits(tensor, shape):
    try:
        tensor.view(shape)
    except RuntimeError:
        return False
    return True


print(fits(x, (4, 16)), x.sum())
with contextlib.suppress(RuntimeError):
    x.reshape(64)
print(x.mean())
