import numpy as np
import torch

point = torch.ones(2, requires_grad=True)
optimizer = torch.optim.SGD([point], lr=0.1)
path = []
for _ in range(5):
    path.append(point.detach().cpu().numpy())  # blamed by run and check
    #> path.append(point.detach().cpu().numpy().copy())
    optimizer.zero_grad()
    point.square().sum().backward()
    optimizer.step()
print(np.array(path))
#: differs on a device: .cpu() copies
