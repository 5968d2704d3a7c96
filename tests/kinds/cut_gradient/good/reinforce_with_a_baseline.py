#: exhaustive
import torch
from torch import nn

policy, baseline = nn.Linear(4, 3), nn.Linear(4, 1)
optimizer = torch.optim.SGD([*policy.parameters(), *baseline.parameters()], lr=0.1)
for x in torch.randn(5, 8, 4):
    optimizer.zero_grad()
    choices = torch.distributions.Categorical(logits=policy(x))
    action = choices.sample()
    advantage = (action == 1).float() - baseline(x)[:, 0]
    loss = -(choices.log_prob(action) * advantage.detach()).mean() + advantage.square().mean()
    loss.backward()
    optimizer.step()
