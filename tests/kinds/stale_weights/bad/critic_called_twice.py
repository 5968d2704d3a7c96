import torch
from torch import nn


class Critic(nn.Module):
    def __init__(self):
        super().__init__()
        self.value = nn.Linear(2, 1)

    def forward(self, action):
        return self.value(action)


policy, critic = nn.Linear(5, 2), Critic()
critic_optimizer = torch.optim.SGD(critic.parameters(), lr=0.1)
critic_loss = critic(torch.randn(4, 2)).square().mean()
policy_loss = -critic(policy(torch.randn(4, 5))).mean()
critic_loss.backward()
critic_optimizer.step()  # blamed by run and check
policy_loss.backward()
#: raises: modified by an inplace operation
