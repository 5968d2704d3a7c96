import torch
from torch import nn


def train(generator, first, second, x):
    optimizer = torch.optim.SGD(generator.parameters(), 0.1)
    for _ in range(3):
        optimizer.zero_grad()
        lower, upper = generator(x).view(2, 2, 2)
        with torch.no_grad():
            first.weight.copy_(lower)  # blamed by run and check
            second.weight.copy_(upper)  # blamed by run and check
        hidden = first(x)
        #> hidden = lower @ x + first.bias
        second(hidden).sum().backward()
        #> (upper @ hidden + second.bias).sum().backward()
        optimizer.step()


generator = nn.Linear(2, 8)
train(generator, nn.Linear(2, 2), nn.Linear(2, 2), torch.ones(2))
