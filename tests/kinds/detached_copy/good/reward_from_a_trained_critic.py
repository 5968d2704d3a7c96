import torch
from torch import nn

policy, judge = nn.Linear(2, 2), nn.Linear(2, 1)
first, second = torch.optim.SGD(policy.parameters(), lr=0.1), torch.optim.SGD(judge.parameters(), lr=0.1)
for states in torch.randn(4, 3, 2):
    rewards = torch.FloatTensor([judge(state) for state in states])
    first.zero_grad()
    (-(policy(states).log_softmax(1)[:, 0] * rewards).sum()).backward()
    first.step()
    second.zero_grad()
    judge(states).square().mean().backward()
    second.step()
