import torch


class Momentum(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for p in self.param_groups[0]["params"]:
            average = self.state[p].setdefault("average", torch.zeros_like(p))
            average.mul_(0.9)
            update = average.add_(p.grad)
            update = update * 0.1
            update.add_(p, alpha=0.01)
            p.sub_(update)


w = torch.ones(2, requires_grad=True)
optimizer = Momentum([w], {})
for _ in range(3):
    optimizer.zero_grad()
    w.square().sum().backward()
    optimizer.step()
