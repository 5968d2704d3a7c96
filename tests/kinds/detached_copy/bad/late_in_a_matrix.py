import torch
from torch import nn

depth, shift = nn.Parameter(torch.tensor(2.0)), nn.Parameter(torch.zeros(6))
optimizer = torch.optim.SGD([depth, shift], lr=0.1)
for x in torch.randn(3, 6):
    optimizer.zero_grad()
    twist = torch.as_tensor([0.0, 0.0, 0.0, 0.0, 0.0, depth * 2])  # blamed by run
    #> twist = torch.cat([torch.zeros(5), depth[None] * 2])
    (twist * x + shift).square().sum().backward()
    optimizer.step()
