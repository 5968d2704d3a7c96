import io
#+ import copy

import torch
from torch import nn

model = nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
for step in range(3):
    optimizer.zero_grad()
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    if step == 0:
        kept = optimizer.state_dict()  # blamed by run
        #> kept = copy.deepcopy(optimizer.state_dict())
torch.save(kept, io.BytesIO())
