import torch
from torch import nn
from torch.nn import functional as F


def descend(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 5.0)
    optimizer.step()  # blamed by run and check


actor = nn.Sequential(nn.Linear(4, 2), nn.Tanh())
critic = nn.Sequential(nn.Linear(6, 10), nn.ReLU(), nn.Linear(10, 1))
actor_opt = torch.optim.SGD(actor.parameters(), lr=0.1)
critic_opt = torch.optim.SGD(critic.parameters(), lr=0.1)
for _ in range(3):
    states, actions, returns = torch.randn(8, 4), torch.randn(8, 2), torch.randn(8, 1)
    actions.clamp_(-1, 1)
    critic_loss = F.mse_loss(critic(torch.cat([states, actions], 1)), returns)
    actor_loss = -critic(torch.cat([states, actor(states)], 1)).mean()
    descend(critic_opt, critic_loss)
    descend(actor_opt, actor_loss)
print([p.sum().item() for p in [*actor.parameters(), *critic.parameters()]])
