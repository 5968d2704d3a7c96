import pickle

import torch
from torch import nn

model = nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
kept = model.state_dict()  # blamed
model(torch.ones(2)).sum().backward()
optimizer.step()
pickle.dumps(kept)
