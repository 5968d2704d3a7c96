#: exhaustive
import torch
from torch import nn

encoder, head = nn.Linear(4, 3), nn.Linear(3, 2)
optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.1)
for x in torch.randn(5, 8, 4):
    optimizer.zero_grad()
    mask = (head(encoder(x)) > 0).float()  # blamed by run
    loss = 1 - (mask * (x[:, :2] > 0)).mean()
    loss.requires_grad = True
    loss.backward()
    optimizer.step()
