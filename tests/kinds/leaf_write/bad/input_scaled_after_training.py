import torch
from torch import nn

net = nn.Linear(3, 1)
net(torch.ones(3)).sum().backward()
image = torch.randn(3, requires_grad=True)
image /= 0.25  # blamed by run and check
net(image).sum().backward()
print(image.grad)
