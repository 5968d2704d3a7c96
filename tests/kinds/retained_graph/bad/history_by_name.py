#: exhaustive
from collections import defaultdict

import torch
from torch import nn

model = nn.Linear(3, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
history = defaultdict(list)
for step in range(18):
    loss = model(torch.randn(4, 3)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    history["step"].append(step)
    history["loss"].append(loss)  # blamed by run
    #> history["loss"].append(loss.detach())
print(history["loss"][0].requires_grad)
