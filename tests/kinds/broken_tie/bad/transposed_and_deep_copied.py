import copy

import torch
from torch import nn

template = nn.Sequential(nn.Linear(4, 3), nn.Linear(3, 4))
template[1].weight = nn.Parameter(template[0].weight.t())
model = copy.deepcopy(template).double()  # blamed by run
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
model(torch.ones(4).double()).sum().backward()
optimizer.step()
