import torch
from torch import nn

master, worker = nn.Linear(2, 2), nn.Linear(2, 2)
optimizer = torch.optim.SGD(master.parameters(), lr=0.1)
for x in torch.randn(4, 2):
    optimizer.zero_grad()
    worker.zero_grad()
    for p, q in zip(master.parameters(), worker.parameters(), strict=False):
        q.data = p.sign() * p.abs().mean()
    worker(x).sum().backward()
    for p, q in zip(master.parameters(), worker.parameters(), strict=False):
        p.grad = q.grad.clone()
    optimizer.step()
