import io

import torch
from torch import nn

model = nn.Linear(3, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(5, 3):
    optimizer.zero_grad()
    model(x).sum().backward()
    optimizer.step()
    latest = model.state_dict()
    view = {"weight": model.weight.detach()}
model.load_state_dict(latest)
torch.save(latest, io.BytesIO())
