import torch
import torch.nn as nn


def load_flat(module, flat):
    start = 0
    for p in module.parameters():
        stop = start + p.numel()
        p.data.reshape(-1).copy_(flat[start:stop])  # blamed by run
        #> p.data.copy_(flat[start:stop].view(p.shape))
        start = stop


net = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3))
imported = torch.randn(6, 3)
net[2].weight = nn.Parameter(imported.t())
total = sum(p.numel() for p in net.parameters())
checkpoint = torch.linspace(-1.0, 1.0, total)
load_flat(net, checkpoint)
with torch.no_grad():
    out = net(torch.randn(2, 4))
print(out.flatten().tolist())
