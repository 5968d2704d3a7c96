from torch import nn

layer = nn.Linear(2, 2)
layer.weight[layer.weight.abs() < 0.5] = 0  # blamed
