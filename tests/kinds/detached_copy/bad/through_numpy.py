import torch
from torch import nn

encoder, head = nn.Linear(2, 2), nn.Linear(2, 1)
optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.1)
for x in torch.randn(3, 2):
    optimizer.zero_grad()
    hidden = torch.tensor(encoder(x).detach().numpy(), requires_grad=True)  # blamed by run and check
    #> hidden = encoder(x)
    head(hidden).sum().backward()
    optimizer.step()
