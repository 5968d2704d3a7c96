#: exhaustive
import io

import torch
from torch import nn

file = io.BytesIO()
torch.save(nn.Linear(4, 4), file)
file.seek(0)
reservoir, readout, judge = nn.Linear(4, 4), nn.Linear(4, 4), torch.load(file, weights_only=False)
fixed = nn.Linear(4, 2).requires_grad_(False)
model = nn.Sequential(reservoir, readout, judge, fixed)
optimizer = torch.optim.SGD(readout.parameters(), lr=0.1)
for x in torch.randn(6, 5, 4):
    optimizer.zero_grad()
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
    print(round(loss.item(), 4))
