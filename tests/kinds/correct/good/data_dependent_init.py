import torch
import torch.nn as nn
import torch.nn.functional as F


class Standardise(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.shift = nn.Parameter(torch.empty(width))
        self.ready = False

    def forward(self, x):
        if not self.ready:
            self.shift.data = -x.mean(0)
            self.ready = True
        return x + self.shift


first, donor, last = nn.Linear(4, 3), nn.Linear(3, 4), nn.Linear(3, 2)
last.weight = nn.Parameter(0.5 * (donor.weight[:2] + donor.weight[2:]))
net = nn.Sequential(first, Standardise(3), nn.Tanh(), last)
opt = torch.optim.SGD(net.parameters(), lr=0.1)
x, y = torch.randn(12, 4), torch.randn(12, 2)
losses = []
for _ in range(3):
    opt.zero_grad()
    loss = F.mse_loss(net(x), y)
    loss.backward()
    opt.step()
    losses.append(loss.item())
print(losses)
