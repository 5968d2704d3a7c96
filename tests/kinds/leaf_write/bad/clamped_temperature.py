import torch
from torch import nn

temperature = nn.Parameter(torch.ones(()))
torch.clamp_(temperature, 0.01, 0.5)  # blamed by run and check
#> with torch.no_grad():
#+     torch.clamp_(temperature, 0.01, 0.5)
