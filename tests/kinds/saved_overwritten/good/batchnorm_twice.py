import torch
import torch.nn as nn
import torch.nn.functional as F

tower = nn.Sequential(
    nn.utils.spectral_norm(nn.Linear(4, 6)),
    nn.BatchNorm1d(6),
    nn.ReLU(inplace=True),
    nn.Linear(6, 3),
)
opt = torch.optim.SGD(tower.parameters(), lr=0.1)
x = torch.randn(10, 4)
losses = []
for _ in range(3):
    first = tower(x + 0.1 * torch.randn_like(x))
    second = tower(x + 0.1 * torch.randn_like(x))
    loss = F.cross_entropy(first @ second.t(), torch.arange(10))
    opt.zero_grad()
    loss.backward()
    opt.step()
    losses.append(loss.item())
print(losses + tower[1].running_mean.tolist())
