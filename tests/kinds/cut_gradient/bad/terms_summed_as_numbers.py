#: exhaustive
#: raises: does not require grad
import torch
from torch import nn

encoder, head = nn.Linear(4, 3), nn.Linear(3, 2)
optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.1)
for x in torch.randn(5, 8, 4):
    optimizer.zero_grad()
    total = 0.0
    for row in head(encoder(x)):
        total += row.square().sum().item()  # blamed by run
    loss = torch.tensor(total / 8)
    loss.backward()
    optimizer.step()
