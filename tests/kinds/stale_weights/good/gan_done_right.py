import torch
from torch import nn

g, d = nn.Linear(2, 2), nn.Linear(2, 1)
g_opt, d_opt = torch.optim.Adam(g.parameters()), torch.optim.Adam(d.parameters())
for _ in range(3):
    fake = g(torch.randn(4, 2))
    d_opt.zero_grad()
    d(torch.randn(4, 2)).mean().backward()
    d(fake.detach()).mean().backward()
    d_opt.step()
    g_opt.zero_grad()
    d(fake).mean().backward()
    g_opt.step()
