import torch
from torch import nn

model = nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for batch in torch.randn(3, 4, 2):
    loss = torch.tensor([model(x).square().sum() for x in batch]).mean()  # blamed
    loss.requires_grad = True
    loss.backward()
    optimizer.step()
