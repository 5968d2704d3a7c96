#: exhaustive
import torch
from torch import nn

def edges(x):
    kernel = [[[[1.0, 0.0, -1.0], [2.0, 0.0, -2.0], [1.0, 0.0, -1.0]]]]
    return nn.functional.conv2d(x, nn.Parameter(torch.FloatTensor(kernel)))


def blur(x):
    box = nn.Conv2d(1, 1, 3, bias=False)
    box.weight.data.fill_(1 / 9)
    return box(x)


def total(x):
    box = nn.Conv2d(1, 1, 3, bias=False)
    nn.init.constant_(box.weight, 1.0)
    return box(x)


model = nn.Conv2d(1, 1, 3, padding=1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for x in torch.randn(5, 2, 1, 6, 6):
    optimizer.zero_grad()
    error = model(x) - x
    (edges(error) + blur(error) + total(error)).abs().mean().backward()
    optimizer.step()
