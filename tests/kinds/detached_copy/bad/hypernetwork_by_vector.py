import torch
from torch import nn

hyper, layer = nn.Linear(2, 6), nn.Linear(2, 2)
optimizer = torch.optim.Adam(hyper.parameters())
for x in torch.randn(3, 2):
    nn.utils.vector_to_parameters(hyper(x), layer.parameters())  # blamed
    layer(x).sum().backward()
    optimizer.step()
