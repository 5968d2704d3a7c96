#: exhaustive
import torch
from torch import nn

model = nn.Linear(4, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for number, x in enumerate(torch.randn(120, 5, 4), 1):
    (model(x).square().mean() / 40).backward()
    if number % 40 == 0:
        optimizer.step()  # blamed by run
        #+ optimizer.zero_grad()
