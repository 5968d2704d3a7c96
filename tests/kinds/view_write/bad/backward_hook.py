import torch
from torch import nn

model = nn.Sequential(nn.Linear(2, 2), nn.ReLU(inplace=True))
#> model = nn.Sequential(nn.Linear(2, 2), nn.ReLU())
model[0].register_full_backward_hook(lambda *_: None)
result = model(torch.ones(2))  # blamed by run
