import copy
import io

import torch
from torch import nn

net = nn.Linear(2, 1)
opt, live, path = torch.optim.SGD(net.parameters(), lr=1), net.state_dict(), []
for _ in range(3):
    kept = copy.deepcopy(net.state_dict())
    before = net.bias.detach().clone()
    opt.zero_grad()
    net(torch.ones(2)).backward()
    opt.step()
    torch.save(live, io.BytesIO())
    path.append(net.bias - before)
net.load_state_dict(kept)
