import torch
from torch import nn

generator, critic = nn.Linear(2, 2), nn.Linear(2, 1)
fake = generator(torch.randn(4, 2)).tanh()
critic(fake).mean().backward()
loss = -critic(fake).mean()  # blamed by run and check
loss.backward()
