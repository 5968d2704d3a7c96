import torch
from torch import nn

model = nn.Sequential(*(nn.Linear(2, 2, bias=False) for _ in range(3)))
model[0].weight = model[1].weight = model[2].weight
checkpoint = {f"{at}.weight": torch.eye(2) for at in range(3)}
model.load_state_dict(checkpoint, assign=True)  # blamed by run
#+ model[0].weight = model[1].weight = model[2].weight
model.double()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
model(torch.ones(2).double()).sum().backward()
optimizer.step()
