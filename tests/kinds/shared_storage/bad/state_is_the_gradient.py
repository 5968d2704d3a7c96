import torch
from torch import nn


class Momentum(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for p in self.param_groups[0]["params"]:
            state = self.state[p]
            if not state:
                state["sum"] = p.grad  # blamed by run
                #> state["sum"] = p.grad.clone()
            else:
                state["sum"] += p.grad
            p -= 0.1 * state["sum"]


w = nn.Parameter(torch.ones(2))
optimizer = Momentum([w], {})
for _ in range(3):
    optimizer.zero_grad(set_to_none=False)
    w.sum().backward()
    optimizer.step()
print(w)
