import torch
from torch import nn

average = None
for x in torch.randn(3, 2):
    if average is None:
        average = x
    average.lerp_(x, 0.1)

encoder = nn.Linear(2, 2)
online, target = (nn.Sequential(encoder, nn.Linear(2, 1)) for _ in range(2))
with torch.no_grad():
    for _ in range(3):
        for slow, fast in zip(target.parameters(), online.parameters()):
            slow.lerp_(fast, 0.1)

x = torch.ones(2)
for block in nn.Identity(), nn.Dropout().eval():
    out = block(x)
    x.add_(out, alpha=0.5)
    x.mul_(0.5).add_(x)
