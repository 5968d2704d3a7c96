import io

import torch
from torch import nn

model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
optimizer = torch.optim.Adam(model.parameters())
for x in torch.randn(3, 4, 2):
    state = model.state_dict()
    model.eval()
    with torch.inference_mode():
        model(x)
    model.load_state_dict(state)
    torch.save(state, io.BytesIO())
    model.train()
    optimizer.zero_grad()
    model(x).sum().backward()
    optimizer.step()
