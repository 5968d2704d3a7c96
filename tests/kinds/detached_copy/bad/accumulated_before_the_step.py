import torch
from torch import nn

encoder, head = nn.Linear(2, 2), nn.Linear(2, 1)
optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.1)
for batch in torch.randn(2, 12, 2):
    for x in batch:
        head(torch.tensor(encoder(x))).sum().backward()  # blamed by run
        #> head(encoder(x)).sum().backward()
    optimizer.step()
