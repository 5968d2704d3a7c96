import io

import torch
from torch import nn

model, average = nn.Linear(2, 1), nn.Linear(2, 1)
weights = average.state_dict()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(3, 2):
    optimizer.zero_grad()
    model(x).sum().backward()
    optimizer.step()
    for name, value in model.state_dict().items():
        weights[name].mul_(0.9).add_(value, alpha=0.1)
average.load_state_dict(weights)
torch.save(weights, io.BytesIO())
