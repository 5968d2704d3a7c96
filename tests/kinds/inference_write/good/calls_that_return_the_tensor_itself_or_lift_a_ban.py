import torch
from torch import nn

y = nn.Linear(2, 2)(torch.ones(2))
with torch.no_grad():
    y = y.contiguous().flatten()
y += 1
with torch.inference_mode():
    z = torch.ones(2)
z.detach().add_(1)
