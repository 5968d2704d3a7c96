import copy

import torch
from torch import nn

policy = nn.Linear(2, 2)
old_policy = copy.deepcopy(policy)
old_weights = [p.data for p in old_policy.parameters()]
optimizer = torch.optim.SGD(policy.parameters(), lr=0.1)
for x in torch.randn(3, 2):
    old_policy.load_state_dict(policy.state_dict())
    drift = sum((p - old).square().sum() for p, old in zip(policy.parameters(), old_weights, strict=True))
    optimizer.zero_grad()
    (policy(x).sum() + drift).backward()
    optimizer.step()
