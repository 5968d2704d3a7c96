import torch
from torch import nn


class Descent(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for p in self.param_groups[0]["params"]:
            wide = p.data
            if wide.dtype != torch.float32:
                wide = wide.float()
            wide.add_(p.grad.float(), alpha=-0.1)  # blamed by run
            #+ p.copy_(wide)


layer = nn.Linear(2, 2).bfloat16()
layer(torch.ones(2).bfloat16()).sum().backward()
Descent(layer.parameters(), {}).step()
#: fix leaves it
