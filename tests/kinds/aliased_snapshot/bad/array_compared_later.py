import numpy as np
import torch

point = torch.ones(2, requires_grad=True)
optimizer = torch.optim.SGD([point], lr=0.1)
before = point.detach().numpy()  # blamed by run
#> before = point.detach().numpy().copy()
point.sum().backward()
optimizer.step()
after = point.detach().numpy()
print(np.abs(after - before).max())
#: differs on a device: .cpu() copies
