import torch
from torch import nn

angle, shift = nn.Parameter(torch.tensor(0.3)), nn.Parameter(torch.zeros(2))
optimizer = torch.optim.SGD([angle, shift], lr=0.1)
for x in torch.randn(3, 2):
    optimizer.zero_grad()
    rotation = torch.tensor([[angle.cos(), -angle.sin()], [angle.sin(), angle.cos()]])  # blamed by run
    #> rotation = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()]).view(2, 2)
    (rotation @ x + shift).square().sum().backward()
    optimizer.step()
