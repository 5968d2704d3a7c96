import torch
from torch import nn

model = nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for batch in torch.randn(3, 4, 2):
    optimizer.zero_grad()
    loss = torch.tensor([model(x).square().sum() for x in batch]).mean()  # blamed by run
    #> loss = torch.stack([model(x).square().sum() for x in batch]).mean()
    loss.requires_grad = True
    #> pass
    loss.backward()
    optimizer.step()
