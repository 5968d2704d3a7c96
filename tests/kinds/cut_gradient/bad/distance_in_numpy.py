#: exhaustive
import numpy as np
import torch
from torch import nn

def distance(a, b):
    gap = a.detach().numpy() - b.numpy()  # blamed by run
    return np.abs(gap).mean(keepdims=True)


encoder, head = nn.Linear(4, 3), nn.Linear(3, 2)
optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.1)
for x in torch.randn(5, 8, 4):
    optimizer.zero_grad()
    loss = torch.from_numpy(distance(head(encoder(x)), x[:, :2])).requires_grad_()
    loss.backward()
    optimizer.step()
