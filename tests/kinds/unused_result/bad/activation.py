import torch
from torch import nn
from torch.nn import functional as F


class Net(nn.Linear):
    def forward(self, x):
        x = super().forward(x)
        F.relu(x)  # blamed by run and check
        #> x = F.relu(x)
        return x


print(Net(3, 2)(torch.randn(4, 3)).sum())
