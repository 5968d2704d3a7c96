#: exhaustive
import torch
from torch import nn

encoder, head = nn.Linear(4, 3), nn.Linear(3, 2)
optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.1)
for x in torch.randn(5, 8, 4):
    optimizer.zero_grad()
    rows = torch.zeros(8, 3)
    for at in range(8):
        rows[at] = encoder(x[at]).detach()  # hinted by run
    loss = head(rows).square().mean()
    loss.backward()
    optimizer.step()
