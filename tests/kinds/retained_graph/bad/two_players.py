#: exhaustive
import torch
from torch import nn

generator, critic = nn.Linear(2, 3), nn.Linear(3, 1)
total = torch.zeros(())
for _ in range(10):
    fake = generator(torch.randn(4, 2))
    critic(fake.detach()).square().mean().backward()
    loss = (critic(fake) - 1).square().mean()
    loss.backward()
    total += loss  # blamed by run
    #> total += loss.detach()
print(total.requires_grad)
