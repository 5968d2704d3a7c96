#: exhaustive
import torch
from torch import nn

G = nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 2))
D = nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 1))
g_opt, d_opt = torch.optim.SGD(G.parameters(), lr=0.1), torch.optim.SGD(D.parameters(), lr=0.1)
for noise, real in torch.randn(4, 2, 5, 2):
    fake = G(noise)
    (-D.requires_grad_(False)(fake).mean()).backward()
    (D.requires_grad_(True)(fake.detach()).mean() - D(real).mean()).backward()
    for optimizer in g_opt, d_opt:
        optimizer.step()
        optimizer.zero_grad()
