import torch
from torch import nn

model = nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
best = {name: value.cpu() for name, value in model.state_dict().items()}  # blamed by run and check
#> best = {name: value.cpu().clone() for name, value in model.state_dict().items()}
model(torch.ones(2)).sum().backward()
optimizer.step()
model.load_state_dict(best)
#: differs on a device: .cpu() copies
