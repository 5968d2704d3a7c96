#: exhaustive
import torch
from torch import nn


class Centred(nn.Linear):
    def __init__(self):
        super().__init__(3, 2)
        self.register_buffer("centre", torch.zeros(2))

    def forward(self, x):
        y = super().forward(x)
        self.centre = 0.9 * self.centre + 0.1 * y.mean(0)  # blamed by run
        #> self.centre = 0.9 * self.centre + 0.1 * y.detach().mean(0)
        return y - self.centre.detach()


model = Centred()
for _ in range(10):
    model(torch.randn(4, 3)).square().mean().backward()
print(model.centre.requires_grad)
