#: exhaustive
import torch
from torch import nn

class Accumulating(torch.optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {})
        self.calls = 0

    def step(self):
        self.calls += 1
        for p in self.param_groups[0]["params"] if self.calls % 4 == 0 else ():
            p.data.add_(p.grad, alpha=-0.1)
            p.grad.zero_()


class Lookahead(torch.optim.Optimizer):
    def __init__(self, inner):
        super().__init__(inner.param_groups, {})
        self.inner, self.slow = inner, [p.detach().clone() for p in inner.param_groups[0]["params"]]

    @torch.no_grad()
    def step(self):
        self.inner.step()
        for slow, p in zip(self.slow, self.param_groups[0]["params"]):
            p.copy_(slow.lerp_(p, 0.5))


model = nn.Linear(4, 2)
optimizer = Accumulating(model.parameters())
for x in torch.randn(8, 5, 4):
    model(x).square().mean().backward()
    optimizer.step()
optimizer = Lookahead(torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, nesterov=True, foreach=True))
for x in torch.randn(6, 5, 4):
    optimizer.zero_grad()
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
    print(round(loss.item(), 4))
