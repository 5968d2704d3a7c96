import torch
from torch import nn

encoder, head = nn.Linear(2, 2), nn.Linear(2, 1)
optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.1)
for x in torch.randn(3, 2):
    hidden = torch.zeros(2)
    hidden.data = encoder(x)  # blamed by run
    #> del hidden
    optimizer.zero_grad()
    head(hidden).sum().backward()
    #> head(encoder(x)).sum().backward()
    optimizer.step()
