import torch
from torch import nn

model = nn.Linear(4, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)


def each(action):
    return lambda: [action(p) for p in model.parameters()]


for clear in (
    model.zero_grad,
    lambda: optimizer.zero_grad(set_to_none=False),
    each(lambda p: p.grad.data.zero_()),
    each(lambda p: p.grad.mul_(0.9)),
    each(lambda p: p.grad.sub_(p.grad)),
    each(lambda p: p.grad.numpy().fill(0)),
    each(lambda p: setattr(p, "grad", None)),
):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for x in torch.randn(4, 5, 4):
        model(x).square().mean().backward()
        optimizer.step()  # blamed by device
        clear()
#: differs on a device: there the array is of a copy on the host, so filling it clears nothing
