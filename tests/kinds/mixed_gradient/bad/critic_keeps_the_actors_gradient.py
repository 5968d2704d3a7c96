#: exhaustive
import torch
from torch import nn

actor, critic = nn.Linear(3, 1), nn.Linear(4, 1)
actor_opt, critic_opt = torch.optim.Adam(actor.parameters()), torch.optim.Adam(critic.parameters())


def descend(loss, optimizer):
    loss.backward()
    optimizer.step()  # hinted by run
    optimizer.zero_grad()


for batch in torch.randn(5, 6, 5):
    state, action, reward = batch.split([3, 1, 1], 1)
    descend((critic(torch.cat([state, action], 1)) - reward).square().mean(), critic_opt)
    descend(-critic(torch.cat([state, actor(state)], 1)).mean(), actor_opt)
