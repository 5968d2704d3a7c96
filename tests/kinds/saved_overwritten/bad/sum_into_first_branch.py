import functools
import operator

import torch
from torch import nn

model = nn.ModuleList(nn.Linear(5, 5) for _ in range(4))
x = torch.randn(5, 5)
branches = [layer(x).tanh() for layer in model]
total = functools.reduce(operator.iadd, branches)  # blamed by run and check
#> total = functools.reduce(operator.add, branches)
total.square().mean().backward()
print([p.grad.norm().item() for p in model.parameters()])
