import torch
from torch import nn

first, second = nn.Linear(2, 2), nn.Linear(2, 2)
hidden = first(torch.ones(3, 2))
hidden += second(hidden)  # blamed by run and check
#> hidden = hidden + second(hidden)
hidden.sum().backward()
