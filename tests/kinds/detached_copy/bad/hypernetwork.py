import torch
from torch import nn

hyper, layer = nn.Linear(2, 4), nn.Linear(2, 2)
optimizer = torch.optim.Adam(hyper.parameters())
for x in torch.randn(3, 2):
    optimizer.zero_grad()
    layer.weight.data = hyper(x).view(2, 2)  # blamed by run and check
    #> del layer.weight
    #+ layer.weight = hyper(x).view(2, 2)
    layer(x).sum().backward()
    optimizer.step()
