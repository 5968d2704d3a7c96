import torch
from torch import nn


class Perturbing(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for p in self.param_groups[0]["params"]:
            self.state[p]["old"] = p.data
            p.data = p.data + 0.1 * p.grad
            p.data = self.state[p]["old"]


w = nn.Parameter(torch.ones(2))
for _ in range(5):
    w = nn.Parameter(w.detach())
    w.sum().backward()
    torch.optim.SGD([w], lr=0.1).step()
Perturbing([w], {}).step()
