import torch
from torch import nn

layer, mean = nn.Linear(2, 2), nn.Parameter(torch.zeros(2, 2))
optimizer = torch.optim.SGD([mean], lr=0.1)
for x in torch.randn(3, 2):
    layer.weight.data.copy_(mean + torch.randn(2, 2))  # blamed by run and check
    #> del layer.weight
    #+ layer.weight = mean + torch.randn(2, 2)
    optimizer.zero_grad()
    layer(x).sum().backward()
    optimizer.step()
