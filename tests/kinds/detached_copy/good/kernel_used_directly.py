"""A trainable kernel fills a buffer, which is used as it is."""

import torch
from torch import nn


class Planes(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.centres = nn.Parameter(torch.randn(shape[1:]))

    def forward(self, images):
        buffer = torch.zeros(images.shape)
        for n, image in enumerate(images):
            buffer[n] = torch.exp(-(image - self.centres).square())
        return buffer


model = Planes((2, 3, 4, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for images in torch.randn(3, 2, 3, 4, 4):
    optimizer.zero_grad()
    model(images).sum().backward()
    optimizer.step()
