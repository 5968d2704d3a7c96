import torch
from torch import nn

model = nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
before = model.weight.data  # hinted by run and check
#> before = model.weight.data.clone()
model(torch.ones(2)).sum().backward()
optimizer.step()
print(torch.equal(before, model.weight.data))
#: fix leaves it
