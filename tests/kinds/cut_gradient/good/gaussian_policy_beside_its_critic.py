#: exhaustive
import torch
from torch import nn

policy, critic = nn.Linear(4, 2), nn.Linear(4, 1)
optimizer = torch.optim.SGD([*policy.parameters(), *critic.parameters()], lr=0.01)
for x in torch.randn(5, 8, 4):
    optimizer.zero_grad()
    choice = torch.distributions.Normal(policy(x), 1.0)
    action = choice.sample()
    advantage = -action.square().sum(1) - critic(x)[:, 0]
    loss = advantage.square().mean() - (choice.log_prob(action).sum(1) * advantage.detach()).mean()
    loss.backward()
    optimizer.step()
