import torch
from torch import nn

whole = nn.Linear(2, 4)(torch.ones(3, 2))
left = whole[:, :2]
left *= 2
first, second = whole.chunk(2, 1)
second = second.clone()
second += 1
(first + second).sum().backward()
