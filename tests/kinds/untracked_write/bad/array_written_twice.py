import numpy as np
import torch

staging, weight = np.ones(2, dtype=np.float32), torch.ones(2, requires_grad=True)
loss = (torch.from_numpy(staging) * weight).sum()  # blamed by run
#> loss = (torch.tensor(staging) * weight).sum()
staging += 1
staging *= 3
loss.backward()
#: differs on a device: .to() copies
