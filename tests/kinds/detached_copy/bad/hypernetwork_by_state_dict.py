import torch
from torch import nn

hyper, layer = nn.Linear(2, 4), nn.Linear(2, 2, bias=False)
optimizer = torch.optim.Adam(hyper.parameters())
for x in torch.randn(3, 2):
    optimizer.zero_grad()
    layer.load_state_dict({"weight": hyper(x).view(2, 2)})  # blamed by run
    #> del layer.weight
    #+ layer.weight = hyper(x).view(2, 2)
    layer(x).sum().backward()
    optimizer.step()
#: fix leaves it
