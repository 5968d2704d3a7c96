#: exhaustive
import torch
from torch import nn

model = nn.Linear(4, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
scaler = torch.amp.GradScaler("cpu")
for number, x in enumerate(torch.randn(8, 5, 4)):
    scaler.scale(model(x).square().mean() * (torch.inf if number % 2 else 1)).backward()
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
