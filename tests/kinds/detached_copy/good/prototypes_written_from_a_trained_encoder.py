import torch
from torch import nn

encoder, head = nn.Linear(3, 2), nn.Linear(2, 2, bias=False)
optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.1)
for x in torch.randn(4, 4, 3):
    with torch.no_grad():
        head.weight.mul_(0.9)
    prototypes = encoder(x[:2])
    head.weight.data.copy_(prototypes)
    optimizer.zero_grad()
    head(encoder(x[2:])).sum().backward()
    optimizer.step()
