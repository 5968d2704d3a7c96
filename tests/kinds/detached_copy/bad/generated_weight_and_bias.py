import torch
from torch import nn


def train(generator, layer, x):
    optimizer = torch.optim.SGD(generator.parameters(), 0.1)
    for _ in range(3):
        optimizer.zero_grad()
        flat = generator(x)
        layer.weight.data = flat[:4].view(2, 2)  # blamed by run and check
        layer.bias.data = flat[4:]  # blamed by run and check
        layer(x).sum().backward()
        #> (flat[:4].view(2, 2) @ x + flat[4:]).sum().backward()
        optimizer.step()


generator = nn.Linear(2, 6)
train(generator, nn.Linear(2, 2), torch.ones(2))
