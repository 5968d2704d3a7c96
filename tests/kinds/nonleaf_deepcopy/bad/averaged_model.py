import torch
from torch import nn


class Smoothed(nn.Linear):
    def __init__(self):
        super().__init__(2, 2)
        self.register_buffer("centre", torch.zeros(2))

    def forward(self, x):
        out = super().forward(x)
        self.centre = 0.9 * self.centre + 0.1 * out
        #> self.centre = 0.9 * self.centre + 0.1 * out.detach()
        return out - self.centre


model = Smoothed()
model(torch.ones(2))
torch.optim.swa_utils.AveragedModel(model)  # blamed by run
