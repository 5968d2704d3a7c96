import time

import torch

x, w = torch.randn(4, 4), torch.randn(4, 4)
start = time.perf_counter()
for _ in range(3):
    y = x @ w
    torch.relu(y)  # hinted by run and check
    z = y + x
elapsed = time.perf_counter() - start
del start, elapsed
