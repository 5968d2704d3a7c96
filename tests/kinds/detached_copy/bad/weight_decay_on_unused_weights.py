import torch
from torch import nn

hyper, layer = nn.Linear(2, 4), nn.Linear(2, 2)
optimizer = torch.optim.AdamW([*hyper.parameters(), *layer.parameters()])
for x in torch.randn(3, 2):
    optimizer.zero_grad(set_to_none=False)
    layer.weight = nn.Parameter(hyper(x).view(2, 2).detach())  # blamed by run and check
    #> del layer.weight
    #+ layer.weight = hyper(x).view(2, 2)
    layer(x).sum().backward()
    optimizer.step()
