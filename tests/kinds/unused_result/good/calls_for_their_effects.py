import torch
from torch import nn
from torch.nn import functional as F

model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.ReLU())
x, seen = torch.randn(4, 3), []
model[2].register_forward_hook(lambda module, arguments, output: seen.append(output))
model(x)
model[2](x)
model.to(torch.float64)
model.float()
x.to("cpu")
x.float()
x.contiguous()
x.detach()
x.add_(1).mul_(2)
F.relu(x, True)
torch.add(x, 1, out=x)
loss = model(x).sum()
loss.div(4).backward()
x.sum().item()
[p.grad.clamp_(-1, 1) for p in model.parameters()]
print(x.sum(), len(seen))
