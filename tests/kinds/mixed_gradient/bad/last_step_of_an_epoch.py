#: exhaustive
import torch
from torch import nn

model = nn.Linear(4, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for epoch in range(3):
    for number, x in enumerate(torch.randn(25, 5, 4), 1):
        model(x).square().mean().backward()
        if number % 2 == 0:
            optimizer.step()  # blamed by run
            optimizer.zero_grad()
    optimizer.step()
    #+ optimizer.zero_grad()
