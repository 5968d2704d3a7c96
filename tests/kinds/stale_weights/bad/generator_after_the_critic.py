import torch
from torch import nn

generator, critic = nn.Linear(2, 2), nn.Linear(2, 1)
optimizer = torch.optim.Adam(critic.parameters())
score = critic(generator(torch.randn(4, 2))).mean()
score.backward(retain_graph=True)
optimizer.step()  # blamed by run and check
(-score).backward()
