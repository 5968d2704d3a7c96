#: exhaustive
import torch
from torch import nn

encoder, head = nn.Linear(4, 3), nn.Linear(3, 2)
optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.1)
for step, x in enumerate(torch.randn(6, 8, 4)):
    optimizer.zero_grad()
    error = head(encoder(x)).square().mean()
    print(round(error.item(), 3))
    loss = error + 0.1 * (step + 1)
    loss.backward()
    optimizer.step()
