import time

import torch

x, w = torch.randn(4, 4), torch.randn(4, 4)
torch.relu(w)
torch.relu(x)
start = time.perf_counter()
y = torch.relu(x @ w)
elapsed = time.perf_counter() - start
print(y.sum())
