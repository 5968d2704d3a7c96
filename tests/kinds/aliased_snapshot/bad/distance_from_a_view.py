import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
live_view = model.weight.detach()  # blamed by run and check
#> live_view = model.weight.detach().clone()
model(torch.ones(2)).sum().backward()
optimizer.step()
print((model.weight - live_view).norm().item())
