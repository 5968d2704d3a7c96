import torch
from torch import nn


class Anchored(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for p in self.param_groups[0]["params"]:
            state = self.state[p]
            if not state:
                state["start"] = p  # blamed by run
                #> state["start"] = p.detach().clone()
                state["sum"] = torch.zeros_like(p)
            state["sum"] += p.grad
            torch.add(state["start"], state["sum"], alpha=-0.1, out=p)


w = nn.Parameter(torch.ones(2))
optimizer = Anchored([w], {})
for _ in range(2):
    w.sum().backward()
    optimizer.step()
print(w)
