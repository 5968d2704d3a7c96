import torch
from torch import nn

with torch.inference_mode():
#> with torch.no_grad():
    norm = nn.BatchNorm1d(2, affine=False)
norm(torch.randn(4, 2))  # blamed by run
