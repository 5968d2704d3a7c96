#: exhaustive
import torch
from torch import nn

actor, critic = nn.Linear(4, 1), nn.Linear(5, 1)
optimizer = torch.optim.SGD([*actor.parameters(), *critic.parameters()], lr=0.1)
for step, x in enumerate(torch.randn(9, 8, 4), 1):
    optimizer.zero_grad()
    loss = critic(torch.cat([x, actor(x).detach()], 1)).square().mean()
    if step % 3 == 0:
        loss = loss - critic(torch.cat([x, actor(x)], 1)).mean()
    loss.backward()
    optimizer.step()
