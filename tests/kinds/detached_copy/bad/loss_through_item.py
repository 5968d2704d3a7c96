import torch
from torch import nn

model = nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(3, 2):
    optimizer.zero_grad()
    loss = torch.tensor(model(x).square().sum().item(), requires_grad=True)  # blamed by run
    #> loss = model(x).square().sum()
    loss.backward()
    optimizer.step()
