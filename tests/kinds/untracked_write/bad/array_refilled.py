import numpy as np
import torch

staging, weight = np.zeros(2, dtype=np.float32), torch.ones(2, requires_grad=True)
loss = 0
for value in (1.0, 2.0):
    staging[:] = value  # blamed by run and check
    loss = loss + (torch.from_numpy(staging) * weight).sum()
    #> loss = loss + (torch.tensor(staging) * weight).sum()
loss.backward()
#: differs on a device: .to() copies
