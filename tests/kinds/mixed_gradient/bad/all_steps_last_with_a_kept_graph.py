#: exhaustive
import torch
from torch import nn

G = nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 2))
D = nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 1))
g_opt, d_opt = torch.optim.SGD(G.parameters(), lr=0.1), torch.optim.SGD(D.parameters(), lr=0.1)
for noise, real in torch.randn(4, 2, 5, 2):
    score = D(G(noise)).mean()
    D.zero_grad()
    (score - D(real).mean()).backward(retain_graph=True)
    G.zero_grad()
    (-score).backward()
    #> (-score).backward(inputs=list(G.parameters()))
    d_opt.step()  # blamed by run
    g_opt.step()
