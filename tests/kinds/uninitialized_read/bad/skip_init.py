import torch
from torch import nn

model = nn.utils.skip_init(nn.Linear, 3, 2)  # blamed by run
nn.init.zeros_(model.weight)
results = []
results.append(model(torch.ones(3)))
