import torch
from torch import nn

cell = nn.LSTMCell(2, 3)
state = torch.zeros(1, 3), torch.empty(1, 3)  # blamed by run
#> state = torch.zeros(1, 3), torch.zeros(1, 3)
results = []
results.append(cell(torch.randn(1, 2), state))
#: fix leaves it
