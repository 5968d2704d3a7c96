import torch
from torch import nn


class Usage(nn.Module):
    def __init__(self, prior):
        super().__init__()
        self.counts = prior.double()

    def forward(self, x):
        self.counts += x


prior = torch.ones(2)
usage = Usage(prior)
usage(torch.ones(2))
print(vars(usage)["counts"])
