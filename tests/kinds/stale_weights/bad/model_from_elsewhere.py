import torch
from torch import nn

g, d = nn.Linear(2, 2), eval("nn.Linear(2, 1)")
d_opt = torch.optim.SGD([{"params": d.parameters()}], lr=0.1)
score = d(g(torch.randn(4, 2)))
score.mean().backward(retain_graph=True)
d_opt.step()  # blamed by run and check
(-score).mean().backward()
#: raises: modified by an inplace operation
