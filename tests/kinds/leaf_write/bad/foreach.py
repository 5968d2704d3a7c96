import torch
from torch import nn

layer = nn.Linear(2, 2)
torch._foreach_mul_(list(layer.parameters()), 0.9)  # blamed by run
#> with torch.no_grad():
#+     torch._foreach_mul_(list(layer.parameters()), 0.9)
