#: exhaustive
#: raises: does not require grad
import torch
from torch import nn


def run_batch(x):
    optimizer.zero_grad()
    model(x).square().mean().backward()
    optimizer.step()


model = nn.Linear(4, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(8, 8, 4):
    run_batch(x)
with torch.no_grad():  # blamed by run
    run_batch(x)
