import torch
from torch import nn

scale, shift = nn.Parameter(torch.tensor(2.0)), nn.Parameter(torch.zeros(2))
optimizer = torch.optim.SGD([scale, shift], lr=0.1)
for x in torch.randn(3, 2):
    optimizer.zero_grad()
    matrix = torch.Tensor([[scale, 0], [0, 1]])  # blamed by run
    #> matrix = torch.diag(torch.stack([scale, torch.ones(())]))
    (matrix @ x + shift).square().sum().backward()
    optimizer.step()
