import math
#+ import copy

import torch
from torch import nn

model, final = nn.Linear(2, 1), nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
lowest = math.inf
for score in torch.tensor([3.0, 1.0, 2.0, 4.0]).tolist():
    optimizer.zero_grad()
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    if score < lowest:
        lowest, best = score, model.state_dict()  # blamed by run and check
        #> lowest, best = score, copy.deepcopy(model.state_dict())
final.load_state_dict(best)
