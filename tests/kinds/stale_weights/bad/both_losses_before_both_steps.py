import torch
from torch import nn

g, d = nn.Linear(2, 2), nn.Linear(2, 1)
d_opt = torch.optim.Adam(d.parameters())
fake = g(torch.randn(4, 2))
d_loss, g_loss = d(fake.detach()).mean(), -d(fake).mean()
d_loss.backward()
d_opt.step()  # blamed by run and check
g_loss.backward()
#: raises: modified by an inplace operation
