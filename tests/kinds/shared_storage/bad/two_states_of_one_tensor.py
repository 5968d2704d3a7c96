import torch
from torch import nn


class Moments(torch.optim.Optimizer):
    def moments(self, key):
        for p in self.param_groups[0]["params"]:
            if not self.state[p]:
                zeros = torch.zeros_like(p)
                self.state[p] = {"mean": zeros, "square": zeros}  # blamed by run
                #> self.state[p] = {"mean": zeros, "square": zeros.clone()}
        return [self.state[p][key] for p in self.param_groups[0]["params"]]

    @torch.no_grad()
    def step(self):
        grads = [p.grad for p in self.param_groups[0]["params"]]
        torch._foreach_add_(self.moments("mean"), grads)
        torch._foreach_addcmul_(self.moments("square"), grads, grads)


w = nn.Parameter(torch.ones(2))
optimizer = Moments([w], {})
for _ in range(2):
    w.sum().backward()
    optimizer.step()
print(optimizer.moments("mean"))
