import torch
from torch import nn


class Plain(torch.optim.Optimizer):
    def step(self):
        for p in self.param_groups[0]["params"]:
            p.add_(p.grad, alpha=-0.1)  # blamed by run
            #> with torch.no_grad():
            #+     p.add_(p.grad, alpha=-0.1)


layer = nn.Linear(2, 1)
layer(torch.ones(2)).backward()
Plain(layer.parameters(), {}).step()
