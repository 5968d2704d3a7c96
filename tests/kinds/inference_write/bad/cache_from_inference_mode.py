import torch
from torch import nn

net = nn.Linear(4, 4)
x = torch.randn(6, 4)
with torch.inference_mode():
#> with torch.no_grad():
    cache = net(x)
first = cache[0]
first += 1  # blamed by run and check
print(cache)
