#: exhaustive
import torch
from torch import nn

encoder, head = nn.Linear(4, 3), nn.Linear(3, 2)
optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.1)
for x in torch.randn(5, 8, 4):
    optimizer.zero_grad()
    size = sum(weight.norm().item() for weight in encoder.parameters())  # hinted by run
    loss = head(encoder(x)).square().mean() + 0.01 * size
    loss.backward()
    optimizer.step()
