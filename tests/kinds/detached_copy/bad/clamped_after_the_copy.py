import torch
from torch import nn

generator, gain = nn.Linear(2, 2), nn.Parameter(torch.zeros(2))
optimizer = torch.optim.SGD(generator.parameters(), 0.1)
for _ in range(3):
    optimizer.zero_grad()
    wanted = generator(torch.ones(2))
    with torch.no_grad():
        gain.copy_(wanted)  # blamed by run and check
        gain.clamp_(min=0)
    (gain * 2).sum().backward()
    optimizer.step()
