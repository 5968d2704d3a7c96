import torch
from torch import nn


class Scaled(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for p in self.param_groups[0]["params"]:
            state = self.state[p]
            if not state:
                state["mean"], state["square"] = torch.zeros_like(p), torch.ones_like(p)
                if self.defaults["keeps_copies"]:
                    state["largest"], state["master"] = torch.ones_like(p), p.clone()
                else:
                    state["largest"] = state["square"]  # hinted by run
                    state["master"] = p  # hinted by run
            state["mean"].lerp_(p.grad, 0.1)
            state["square"].addcmul_(p.grad, p.grad)
            state["update"] = state["mean"]  # hinted by run
            state["master"].addcdiv_(state["update"], state["largest"], value=-0.1)


w = nn.Parameter(torch.ones(2))
optimizer = Scaled([w], {"keeps_copies": False})
for _ in range(3):
    optimizer.zero_grad()
    w.sum().backward()
    optimizer.step()
