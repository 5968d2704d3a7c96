import torch
from torch import nn

hyper, layer = nn.Linear(2, 6), nn.Linear(2, 2)
optimizer = torch.optim.Adam(hyper.parameters())
for x in torch.randn(3, 2):
    optimizer.zero_grad()
    nn.utils.vector_to_parameters(hyper(x), layer.parameters())  # blamed by run
    #> made = hyper(x)
    #+ del layer.weight, layer.bias
    #+ layer.weight, layer.bias = made[:4].view(2, 2), made[4:]
    layer(x).sum().backward()
    optimizer.step()
#: fix leaves it
