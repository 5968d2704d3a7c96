import torch
from torch import nn

rnn, hidden = nn.GRU(2, 3), torch.zeros(1, 1, 3)
for x in torch.randn(2, 4, 1, 2):
    out, hidden = rnn(x, hidden)  # blamed by run and check
    #> out, hidden = rnn(x, hidden.detach())
    out.sum().backward()
