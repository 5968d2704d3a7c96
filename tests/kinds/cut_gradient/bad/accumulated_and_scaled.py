#: exhaustive
import torch
from torch import nn

encoder, head = nn.Linear(4, 3), nn.Linear(3, 2)
optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.1)
scaler = torch.amp.GradScaler("cpu")
for number, x in enumerate(torch.randn(96, 2, 4), 1):
    features = encoder(x)
    loss = head(features.detach()).square().mean() / 32  # hinted by run
    scaler.scale(loss).backward()
    if number % 32 == 0:
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
