import torch


class Largest(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for p in self.param_groups[0]["params"]:
            largest = self.state[p].setdefault("largest", torch.zeros_like(p))
            largest.mul_(0.5)
            scale = torch.maximum(largest, p.grad.abs(), out=largest)
            p.addcdiv_(p.grad, scale, value=-0.1)


w = torch.ones(2, requires_grad=True)
optimizer = Largest([w], {})
for _ in range(3):
    optimizer.zero_grad()
    w.square().sum().backward()
    optimizer.step()
