#: exhaustive
import torch
from torch import nn

G = nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 2))
D = nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 1))
g_opt, d_opt = torch.optim.SGD(G.parameters(), lr=0.1), torch.optim.SGD(D.parameters(), lr=0.1)
for noise, real in torch.randn(4, 2, 5, 2):
    g_opt.zero_grad()
    d_opt.zero_grad()
    (1 - D(real)).square().mean().backward()
    score = D(G(noise))
    score.square().mean().backward(retain_graph=True)
    (1 - score).square().mean().backward()
    g_opt.step()
    d_opt.step()  # hinted by run
