#: exhaustive
import torch
from torch import nn

weight = nn.Parameter(torch.ones(4))
optimizer = torch.optim.SGD([weight], lr=0.1)
weight.register_post_accumulate_grad_hook(lambda _: optimizer.step())  # blamed by run
for x in torch.randn(4, 5, 4):
    (x @ weight).square().mean().backward()
