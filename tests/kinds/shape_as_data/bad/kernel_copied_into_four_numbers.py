"""A trainable kernel fills a buffer, and `copy_` finds that the parameter never had its shape."""

import torch
from torch import nn


class Planes(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.centres = nn.Parameter(torch.randn(shape[1:]))
        self.planes = nn.Parameter(torch.Tensor(shape))  # blamed by run  # hinted by check
        #> self.planes = nn.Parameter(torch.empty(shape))

    def forward(self, images):
        buffer = torch.zeros(images.shape)
        for n, image in enumerate(images):
            buffer[n] = torch.exp(-(image - self.centres).square())
        with torch.no_grad():
            self.planes.copy_(buffer)  # blamed by check as detached-copy
            #> del self.planes
            #+ self.planes = buffer
        return self.planes


model = Planes((2, 3, 5, 5))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for images in torch.randn(3, 2, 3, 5, 5):
    optimizer.zero_grad()
    model(images).sum().backward()
    optimizer.step()
