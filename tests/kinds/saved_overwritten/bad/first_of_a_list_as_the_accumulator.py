import torch
from torch import nn

outs = [layer(torch.randn(2)).sigmoid() for layer in nn.ModuleList(nn.Linear(2, 2) for _ in range(3))]
total = outs[0]
for out in outs[1:]:
    total += out  # blamed by run and check
    #> total = total + out
total.sum().backward()
#: raises: modified by an inplace operation
