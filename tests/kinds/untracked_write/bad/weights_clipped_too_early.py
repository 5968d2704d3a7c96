import torch
from torch import nn

model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1))
loss = model(torch.ones(3, 2)).sum()
model[1].weight.data.clamp_(-0.01, 0.01)  # blamed by run and check
#> loss.backward()
loss.backward()
#> model[1].weight.data.clamp_(-0.01, 0.01)
#: fix leaves it
