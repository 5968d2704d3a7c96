import torch
from torch import nn

table, moment = nn.Embedding(6, 2, sparse=True), torch.zeros(6, 2)
for ids in torch.randint(6, (3, 5)):
    table.zero_grad()
    table(ids).square().sum().backward()
    gradient = table.weight.grad.coalesce()
    rows = gradient.indices()[0]
    part = moment[rows]
    part.mul_(0.9).add_(gradient.values())
    moment[rows] = part
    with torch.no_grad():
        table.weight[rows] -= 0.1 * part
