#: exhaustive
import torch
from torch import nn

template, model = nn.Linear(4, 2), nn.Linear(4, 2)
optimizer = torch.optim.SGD([*template.parameters(), *model.parameters()], lr=0.1)
for x in torch.randn(5, 8, 4):
    optimizer.zero_grad()
    shape = template(x).detach()
    _, ones = torch.broadcast_tensors(shape, torch.ones(2))
    loss = (model(x).type_as(shape) * ones + torch.zeros_like(shape) + shape.new_ones(2)).square().mean()
    loss.backward()
    optimizer.step()
