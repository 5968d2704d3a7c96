import io

import torch
from torch import nn

model = nn.Linear(3, 1)
optimizer = torch.optim.Adam(model.parameters())
handle = {"model": model.state_dict()}
for x in torch.randn(4, 3):
    optimizer.zero_grad()
    model(x).sum().backward()
    optimizer.step()
    torch.save(handle, io.BytesIO())
    torch.save({"optimizer": optimizer.state_dict()}, io.BytesIO())
    optimizer.load_state_dict(optimizer.state_dict())
