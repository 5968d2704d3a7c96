import torch
from torch import nn

rnn = nn.LSTM(2, 3)
hidden = None
for chunk in torch.randn(3, 4, 1, 2):
    out, hidden = rnn(chunk, hidden)  # blamed by run and check
    out.sum().backward()
    #+ hidden = tuple(each.detach() for each in hidden)
#: raises: second time
