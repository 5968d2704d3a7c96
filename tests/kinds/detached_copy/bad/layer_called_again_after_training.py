import torch
from torch import nn

hyper, layer = nn.Linear(2, 4), nn.Linear(2, 2)
optimizer = torch.optim.SGD(hyper.parameters(), lr=0.1)
for x in torch.randn(3, 2):
    optimizer.zero_grad()
    layer.weight.data = hyper(x).view(2, 2)  # blamed by run and check
    #> del layer.weight
    #+ layer.weight = hyper(x).view(2, 2)
    layer(x).sum().backward()
    optimizer.step()
print(layer(torch.ones(2)).tolist())
