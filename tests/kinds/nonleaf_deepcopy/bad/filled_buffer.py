import copy

import torch
from torch import nn


class Responses(nn.Module):
    def __init__(self):
        super().__init__()
        self.centres = nn.Parameter(torch.randn(3, 4, 4))

    def forward(self, images):
        buffer = torch.zeros(images.shape)
        for n, image in enumerate(images):
            for c, plane in enumerate(image):
                buffer[n][c] = torch.exp(-((plane - self.centres[c]) ** 2))
        return copy.deepcopy(buffer)  # blamed by run and check
        #> return buffer.clone()


model = Responses()
model(torch.randn(2, 3, 4, 4)).sum().backward()
print([p.grad.norm().item() for p in model.parameters()])
