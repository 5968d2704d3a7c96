import torch
from torch import nn

model = nn.Linear(2, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(4, 2):
    losses = [each.square() for each in model(x)]
    weights = torch.tensor(losses).softmax(0)
    offset = torch.tensor(model(x).max())
    optimizer.zero_grad()
    ((weights * torch.stack(losses)).sum() + (model(x) - offset).exp().sum().log() + offset).backward()
    optimizer.step()
