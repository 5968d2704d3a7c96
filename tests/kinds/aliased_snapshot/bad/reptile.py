import torch
#+ import copy
from torch import nn

model = nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
before = model.state_dict()  # blamed by run
#> before = copy.deepcopy(model.state_dict())
model(torch.ones(2)).sum().backward()
optimizer.step()
after = model.state_dict()
model.load_state_dict({name: before[name] + 0.1 * (after[name] - before[name]) for name in before})
