import torch
from torch import nn
from torch.nn import functional as F


def nudge_until_flipped(model, x, labels, rounds=5):
    x = x.clone()
    pending = torch.ones(len(x), dtype=torch.bool)
    for _ in range(rounds):
        probe = x[pending].requires_grad_()
        loss = F.cross_entropy(model(probe), labels[pending], reduction="sum")
        x[pending] += 0.05 * torch.autograd.grad(loss, probe)[0].sign()
        unchanged = model(x[pending]).argmax(1) == labels[pending]
        pending[pending] = unchanged  # blamed by run and check
        #> pending[pending.clone()] = unchanged
        if not pending.any():
            break
    return x, pending


model = nn.Linear(6, 3)
points = torch.randn(10, 6)
moved, pending = nudge_until_flipped(model, points, model(points).argmax(1))
print([(moved - points).norm().item(), moved.sum().item(), pending.float().sum().item()])
