import torch
from torch import nn

zeros = torch.zeros(2)
scale = nn.Parameter(zeros)
shift = nn.Parameter(zeros)  # blamed by run
#> shift = nn.Parameter(zeros.clone())
optimizer = torch.optim.SGD([scale, shift], lr=0.1)
(scale + 2 * shift).sum().backward()
optimizer.step()
print(scale, shift)
