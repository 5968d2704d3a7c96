import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
kept = model.bias.detach()  # blamed by run and check
#> kept = model.bias.detach().clone()
model(torch.ones(2)).sum().backward()
optimizer.step()
print(not torch.equal(kept, model.bias))
