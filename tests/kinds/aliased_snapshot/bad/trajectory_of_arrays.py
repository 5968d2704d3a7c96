import numpy as np
import torch

point = torch.ones(2, requires_grad=True)
optimizer = torch.optim.SGD([point], lr=0.1)
path = []
for _ in range(5):
    path.append(point.detach().cpu().numpy())  # blamed
    point.square().sum().backward()
    optimizer.step()
print(np.array(path))
