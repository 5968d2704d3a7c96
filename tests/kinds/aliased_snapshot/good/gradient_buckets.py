import torch
from torch import nn

model = nn.Linear(3, 2)
flat, at, views = torch.zeros(8), 0, []
for p in model.parameters():
    p.grad = flat[at : at + p.numel()].view_as(p)
    views.append(p.grad)
    at += p.numel()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(5, 3):
    flat.zero_()
    model(x).sum().backward()
    flat.div_(2)
    print(torch.cat([each.view(-1) for each in views]).norm())
    optimizer.step()
