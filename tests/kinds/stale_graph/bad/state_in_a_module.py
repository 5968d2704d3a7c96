import torch
from torch import nn


class Neuron(nn.Linear):
    potential = 0.0

    def forward(self, x):
    #+     self.potential = torch.as_tensor(self.potential).detach()
        self.potential = 0.9 * self.potential + super().forward(x)  # blamed by run
        return self.potential.sigmoid()


neuron = Neuron(2, 2)
for x in torch.randn(2, 2):
    neuron(x).sum().backward()
