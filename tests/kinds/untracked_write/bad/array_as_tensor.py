import numpy as np
import torch

staging, weight = np.ones(2, dtype=np.float32), torch.ones(2, requires_grad=True)
x = torch.as_tensor(staging)
#> x = torch.tensor(staging)
loss = (x * weight).sum()
staging *= 3  # blamed by run
loss.backward()
#: differs on a device: as_tensor copies the array
