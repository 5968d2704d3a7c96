import torch
from torch import nn

model = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(2, 1))
#> model = nn.Sequential(nn.ReLU(), nn.Linear(2, 1))
result = model(torch.randn(2, requires_grad=True))  # blamed by run and check
