from torch import nn
#+ import torch

layer = nn.Linear(2, 2)
layer.weight[layer.weight.abs() < 0.5] = 0  # blamed by run and check
#> with torch.no_grad():
#+     layer.weight[layer.weight.abs() < 0.5] = 0
