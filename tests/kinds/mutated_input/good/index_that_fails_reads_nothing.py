import contextlib

import torch

x = torch.rand(2)
y = x
y += 1
with contextlib.suppress(IndexError):
    print(x[9].item())
print(y.tolist())
