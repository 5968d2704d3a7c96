import io
import math

import torch
from torch import nn

model, lowest = nn.Linear(2, 1), math.inf
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
other = nn.Linear(2, 1)
for score in (3.0, 1.0, 2.0, 0.5, 4.0):
    optimizer.zero_grad()
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    if score < lowest:
        lowest, best = score, model.state_dict()
        blob = io.BytesIO()
        torch.save(best, blob)
        other.load_state_dict(best)
    best_values = {name: value.detach().cpu().clone() for name, value in model.state_dict().items()}
    original_weight = model.weight.data
    print(original_weight.norm())
blob.seek(0)
model.load_state_dict(torch.load(blob))
