import torch
from torch import nn

weight = nn.Parameter(torch.zeros(1, 3).expand(4, 3))
#> weight = nn.Parameter(torch.zeros(1, 3).repeat(4, 1))
optimizer = torch.optim.SGD([weight], lr=0.1)
(weight * torch.randn(4, 3)).sum().backward()
optimizer.step()  # blamed by run
#: fix leaves it
