import torch
import torch.nn as nn
import torch.nn.functional as F


def descend(net, loss, lr=0.3):
    net.zero_grad()
    loss.backward()
    for p in net.parameters():
        p.data.add_(p.grad, alpha=-lr)  # blamed by run and check


actor = nn.Sequential(nn.Linear(3, 2), nn.Tanh())
critic = nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 1))
for _ in range(3):
    state, action, ret = torch.randn(16, 3), torch.randn(16, 2), torch.randn(16, 1)
    ret += action[:, :1]
    critic_loss = F.mse_loss(critic(torch.cat([state, action], 1)), ret)
    actor_loss = -critic(torch.cat([state, actor(state)], 1)).mean()
    descend(critic, critic_loss)
    descend(actor, actor_loss)
print(actor[0].weight.grad.flatten().tolist())
