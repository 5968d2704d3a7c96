import torch
from torch import nn

scores = nn.Linear(2, 4)(torch.ones(2, 2))
left, right = scores.tensor_split(2, dim=1)
left += 1
top, bottom = torch.vsplit(scores, 2)
bottom -= 1
scores.sum().backward()
