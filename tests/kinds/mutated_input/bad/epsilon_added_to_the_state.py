import torch


class Belief(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for p in self.param_groups[0]["params"]:
            variance = self.state[p].setdefault("variance", torch.zeros_like(p))
            variance.addcmul_(p.grad, p.grad)
            p.addcdiv_(p.grad, variance.add_(0.01).sqrt(), value=-0.1)  # hinted by run


w = torch.ones(2, requires_grad=True)
optimizer = Belief([w], {})
for _ in range(2):
    w.square().sum().backward()
    optimizer.step()
