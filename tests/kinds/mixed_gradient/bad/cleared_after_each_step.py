#: exhaustive
import torch
from torch import nn

G = nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 2))
D = nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 1))
g_opt, d_opt = torch.optim.SGD(G.parameters(), lr=0.1), torch.optim.SGD(D.parameters(), lr=0.1)
for noise, real in torch.randn(4, 2, 5, 2):
    with torch.no_grad():
        fake = G(noise)
    #+ d_opt.zero_grad()
    (D(fake).mean() - D(real).mean()).backward()
    d_opt.step()  # blamed by run
    d_opt.zero_grad()
    (-D(G(noise)).mean()).backward()
    g_opt.step()
    g_opt.zero_grad()
