import time

import torch

x = torch.ones(2)
for _ in range(3):
    x.mul(2)
start = time.perf_counter()
torch.relu(x)
elapsed = time.perf_counter() - start
print(x)
