import torch
from torch import nn

critic = nn.Linear(3, 1)
optimizer = torch.optim.SGD(critic.parameters(), lr=0.1)
for _ in range(2):
    critic(torch.randn(4, 3)).mean().backward()
    optimizer.step()
    for p in critic.parameters():
        p.data.clamp(-0.01, 0.01)  # blamed by run and check
        #> p.data.clamp_(-0.01, 0.01)
