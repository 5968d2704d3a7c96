import torch
from torch import nn
from torch.nn import functional as F

actor, critic = nn.Linear(5, 3), nn.Linear(5, 1)
optimizer = torch.optim.SGD([*actor.parameters(), *critic.parameters()], lr=0.1)
obs, taken, returns = torch.randn(12, 5), torch.randint(3, (12, 1)), torch.randn(12, 1)


def log_prob():
    return actor(obs).log_softmax(1).gather(1, taken)


with torch.no_grad():
    before = log_prob()
advantage = returns - critic(obs)  # blamed by run and check
#> advantage = returns - critic(obs).detach()
advantage *= 0.5
for _mini_epoch in range(3):
    ratio = (log_prob() - before).exp()
    loss = -torch.min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage).mean()
    loss += F.mse_loss(critic(obs), returns)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print([p.sum().item() for p in [actor.weight.abs(), actor.bias.abs(), critic.weight, critic.bias]])
#: fix leaves it
