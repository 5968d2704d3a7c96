import torch
from torch import nn

weight = nn.Parameter(torch.ones(2))
optimizer = torch.optim.SGD([weight], lr=0.1, momentum=0.9)
weight.sum().backward()
with torch.inference_mode():
#> with torch.no_grad():
    optimizer.step()
optimizer.step()  # blamed by run
