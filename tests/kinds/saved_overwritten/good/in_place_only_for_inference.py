import torch
from torch import nn

class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(2, 2)
    def forward(self, x):
        y = self.fc(x).sigmoid()
        if not self.training:
            y[0] = 0
        return y
eval("Head")()(torch.ones(2)).sum().backward()
