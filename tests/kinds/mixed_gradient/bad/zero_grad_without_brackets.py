#: exhaustive
import torch
from torch import nn

model = nn.Linear(4, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
scaler = torch.amp.GradScaler("cpu", init_scale=2.0)
for x in torch.randn(4, 5, 4):
    optimizer.zero_grad
    #+ optimizer.zero_grad()
    scaler.scale(model(x).square().mean()).backward()
    scaler.unscale_(optimizer)
    scaler.step(optimizer)  # blamed by run
    scaler.update()
