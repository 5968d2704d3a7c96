import torch
from torch import nn

layer = nn.Linear(2, 2).bfloat16()
layer(torch.ones(2).bfloat16()).sum().backward()
for p in layer.parameters():
    gradient = p.grad.float()
    gradient.clamp_(-0.1, 0.1)  # blamed by run
    #+ p.grad.copy_(gradient)
