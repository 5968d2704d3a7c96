import torch
from torch import nn

first, second = nn.Linear(2, 1), nn.Linear(2, 1)
second.weight.data = first.weight.data  # hinted by run
#> second.weight.data = first.weight.data.clone()
#: fix leaves it
optimizer = torch.optim.SGD([first.weight, second.weight], lr=0.1)
(first(torch.ones(2)) + 2 * second(torch.ones(2))).sum().backward()
optimizer.step()
