import torch

base = torch.zeros(3)
rows = base.expand(4, 3)
rows.fill_(1.0)
rows[:, 1].zero_()
rows.masked_fill_(torch.tensor([True, False, False]), 5.0)
base[1] = 3.0
x = torch.randn(4, 4)
x -= x.mean(0)
x[0] += x[1]
x[1:] -= x[0]
x[:2], x[2:] = x[2:].clone(), x[:2].clone()
x.mul_(x)
x.diagonal().add_(1)
x.lerp_(x.T.clone(), 0.5)
torch.add(x, 1, out=x)
torch.cumsum(x, 0, out=x)
x[:, 0] = x[0, 0]
x.copy_(x.triu() + x.triu(1).T)
x[0].copy_(x[0])
x.addmm_(torch.ones(4, 2), torch.ones(2, 4))
torch.zeros(6).unfold(0, 3, 1).fill_(1.0)
torch.zeros(6).unfold(0, 3, 3).add_(1.0)
x.masked_fill_(x > 0, 0)
flags = x < -1
flags &= flags
