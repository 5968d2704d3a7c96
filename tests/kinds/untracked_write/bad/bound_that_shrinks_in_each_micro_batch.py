import torch
from torch import nn

gain, x, loss = nn.Parameter(torch.tensor(5.0)), torch.ones(2, requires_grad=True), 0
for bound in range(4, 1, -1):
    gain.data.clamp_(max=bound)  # blamed by run  # hinted by check
    loss = loss + (x * gain).sum()
    #> loss = loss + (x * gain.clone()).sum()
loss.backward()
