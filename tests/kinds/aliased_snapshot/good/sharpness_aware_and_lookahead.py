import torch
from torch import nn

model = nn.Linear(3, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
slow = [p.detach().clone() for p in model.parameters()]
for x in torch.randn(5, 4, 3):
    model(x).square().mean().backward()
    old = [p.data for p in model.parameters()]
    for p in model.parameters():
        p.data = p.data + 0.05 * p.grad
    optimizer.zero_grad()
    model(x).square().mean().backward()
    for p, kept in zip(model.parameters(), old, strict=False):
        p.data = kept
    optimizer.step()
    for p, q in zip(model.parameters(), slow, strict=False):
        q.add_(p.data - q, alpha=0.5)
        p.data.copy_(q)
