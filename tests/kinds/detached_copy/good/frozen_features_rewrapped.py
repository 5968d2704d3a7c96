import torch
from torch import nn

backbone, head = nn.Linear(2, 3), nn.Linear(3, 1)
optimizer = torch.optim.SGD(head.parameters(), lr=0.1)
for x in torch.randn(4, 2):
    optimizer.zero_grad()
    features = torch.tensor(backbone(x))
    head(features).sum().backward()
    optimizer.step()
