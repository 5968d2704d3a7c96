#: exhaustive
import torch
from torch import nn

model = nn.Linear(4, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for number, x in enumerate(torch.randn(8, 5, 4), 1):
    model(x).square().mean().backward()
    optimizer.step()  # blamed by run
    if number % 4 == 0:
        optimizer.zero_grad(set_to_none=False)
