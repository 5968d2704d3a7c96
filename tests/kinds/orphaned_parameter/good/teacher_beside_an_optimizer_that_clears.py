#: exhaustive
import torch
from torch import nn

class Clearing(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for p in self.param_groups[0]["params"]:
            p.sub_(p.grad, alpha=0.1)
        self.zero_grad()


student, teacher = nn.Linear(4, 2), nn.Linear(4, 2)
optimizer = Clearing(student.parameters(), {})
for x in torch.randn(6, 5, 4):
    (student(x) - teacher(x)).square().mean().backward()
    optimizer.step()
