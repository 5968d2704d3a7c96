import torch
from torch import nn

encoder, head = nn.Linear(4, 3), nn.Linear(3, 2)
head.load_state_dict(nn.Linear(3, 2).state_dict())
optimizer = torch.optim.SGD(encoder.parameters(), lr=0.1)
for x in torch.randn(5, 8, 4):
    optimizer.zero_grad()
    loss = head(encoder(x).detach()).square().mean()  # blamed by run
    #> loss = head(encoder(x)).square().mean()
    loss.backward()
    optimizer.step()
