#: exhaustive
import torch
from torch import nn

encoder, head = nn.Linear(4, 3), nn.Linear(3, 2)
optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.1)
for x in torch.randn(30, 8, 4):
    optimizer.zero_grad()
    loss = head(encoder(x)).square().mean()
    loss.backward()
    optimizer.step()

adapter = nn.Linear(4, 4)
optimizer = torch.optim.SGD([*adapter.parameters(), *head.parameters()], lr=0.1)
for x in torch.randn(4, 8, 4):
    optimizer.zero_grad()
    loss = head(adapter(x).detach()[:, :3]).square().mean()  # hinted by run
    loss.backward()
    optimizer.step()
