import io
#+ import copy

import torch
from torch import nn

model = nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
best = {"epoch": 0, "weights": model.state_dict()}  # hinted by run
#> best = {"epoch": 0, "weights": copy.deepcopy(model.state_dict())}
for _ in range(3):
    optimizer.zero_grad()
    model(torch.ones(2)).sum().backward()
    optimizer.step()
print(best["weights"]["bias"].item())
torch.save(best, io.BytesIO())
#: fix leaves it
