import torch
from torch import nn


class AverageMeter:
    def __init__(self):
        self.value = self.sum = self.count = self.mean = 0

    def update(self, value, n=1):
        self.value = value
        self.sum += value * n  # blamed by run and check
        self.count += n
        self.mean = self.sum / self.count


model = nn.Linear(3, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
losses, times = AverageMeter(), AverageMeter()
for _ in range(10):
    loss = model(torch.randn(4, 3)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.update(loss, 4)
    #> losses.update(loss.detach(), 4)
    times.update(0.5)
print(losses.mean.requires_grad, times.mean)
