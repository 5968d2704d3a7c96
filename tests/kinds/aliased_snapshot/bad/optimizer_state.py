import torch
#+ import copy
from torch import nn

model = nn.Linear(2, 1)
optimizer = torch.optim.Adam(model.parameters())
for step in range(3):
    optimizer.zero_grad()
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    if step == 0:
        kept = optimizer.state_dict()  # blamed by run
        #> kept = copy.deepcopy(optimizer.state_dict())
optimizer.load_state_dict(kept)
