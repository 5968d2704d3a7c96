import copy
import io

import torch
from torch import nn

model = nn.Linear(2, 1)
best_model = copy.deepcopy(model)
best_weights = best_model.state_dict()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(3, 2):
    optimizer.zero_grad()
    model(x).sum().backward()
    optimizer.step()
    best_model.load_state_dict(model.state_dict())
print(best_weights["bias"].item())
torch.save(best_weights, io.BytesIO())
