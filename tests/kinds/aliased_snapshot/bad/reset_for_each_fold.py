import torch
#+ import copy
from torch import nn

model = nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
initial = model.state_dict()  # blamed by run and check
#> initial = copy.deepcopy(model.state_dict())
for _ in range(3):
    model.load_state_dict(initial)
    optimizer.zero_grad()
    model(torch.ones(2)).sum().backward()
    optimizer.step()
