import torch
from torch import nn

encoder = nn.Linear(2, 2)
online, target = nn.Sequential(encoder, nn.Linear(2, 1)), nn.Sequential(encoder, nn.Linear(2, 1))
optimizer = torch.optim.SGD(online.parameters(), lr=0.1)
sources = dict(online.named_parameters())
for _ in range(3):
    optimizer.zero_grad()
    online(torch.ones(2)).sum().backward()
    optimizer.step()
    with torch.no_grad():
        for name, p in target.named_parameters():
            print((p - sources[name]).norm())
            p.data.lerp_(sources[name].data, 0.5)
            p.copy_(sources[name])
