import math

import torch

x, lowest = torch.ones(2, requires_grad=True), math.inf
optimizer = torch.optim.SGD([x], lr=1.1)
for _ in range(4):
    optimizer.zero_grad()
    loss = x.square().sum()
    if loss.item() < lowest:
        lowest, best_x = loss.item(), x.detach()  # blamed by run
        #> lowest, best_x = loss.item(), x.detach().clone()
    loss.backward()
    optimizer.step()
print(best_x.tolist())
