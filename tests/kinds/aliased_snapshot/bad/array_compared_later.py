import numpy as np
import torch

point = torch.ones(2, requires_grad=True)
optimizer = torch.optim.SGD([point], lr=0.1)
before = point.detach().numpy()  # blamed
point.sum().backward()
optimizer.step()
after = point.detach().numpy()
print(np.abs(after - before).max())
