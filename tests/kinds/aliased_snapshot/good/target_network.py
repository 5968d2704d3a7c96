import collections

import torch
from torch import nn
from torch.nn import functional as F

online, target = nn.Linear(2, 2), nn.Linear(2, 2)
optimizer = torch.optim.SGD(online.parameters(), lr=0.1)
replay = collections.deque(maxlen=8)
state, handle = torch.zeros(2), online.state_dict()
for step in range(8):
    following = state + torch.randn(2)
    replay.append((state, following))
    state = following
    states, followings = (torch.stack(each) for each in zip(*replay, strict=False))
    wanted = torch.tensor(target(followings).max(1).values)
    optimizer.zero_grad()
    F.mse_loss(online(states)[:, 0], wanted).backward()
    optimizer.step()
    if step % 2:
        target.load_state_dict(online.state_dict())
    else:
        target.load_state_dict(handle)
