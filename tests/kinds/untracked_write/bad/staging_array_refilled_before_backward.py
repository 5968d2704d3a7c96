import numpy as np
import torch

w, staging = torch.ones(2, requires_grad=True), np.ones(2, dtype=np.float32)
loss = (w * torch.from_numpy(staging)).sum()
#> loss = (w * torch.tensor(staging)).sum()
staging[:] = 5  # blamed by run and check
loss.backward()
print(w.grad.tolist() == [5, 5])
#: differs on a device: .to() copies
