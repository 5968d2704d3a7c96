#: exhaustive
#: raises: not have been used in the graph
import torch
from torch import nn

model = nn.Sequential(nn.Linear(1, 4), nn.Tanh(), nn.Linear(4, 1))
x = torch.rand(8, 1, requires_grad=True)
solution = model(x.detach())  # blamed by run
#> solution = model(x)
(slope,) = torch.autograd.grad(solution.sum(), x, create_graph=True)
(slope - x).square().mean().backward()
