import pickle
#+ import copy

import torch
from torch import nn

model = nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
kept = model.state_dict()  # blamed by run
#> kept = copy.deepcopy(model.state_dict())
model(torch.ones(2)).sum().backward()
optimizer.step()
pickle.dumps(kept)
