#: exhaustive
import torch
from torch import nn

encoder, head = nn.Linear(4, 3), nn.Linear(3, 2)
optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.1)
for x in torch.randn(5, 8, 4):
    optimizer.zero_grad()
    size = sum(value.square().sum() for value in encoder.state_dict().values())  # hinted by run
    loss = head(encoder(x)).square().mean() + 0.01 * size
    loss.backward()
    optimizer.step()
