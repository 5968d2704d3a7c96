import torch
from torch import nn

rnn = nn.GRU(2, 3)
hidden = torch.empty(1, 1, 3)  # blamed by run
#> hidden = torch.zeros(1, 1, 3)
results = []
results.append(rnn(torch.randn(4, 1, 2), hidden))
#: fix leaves it
