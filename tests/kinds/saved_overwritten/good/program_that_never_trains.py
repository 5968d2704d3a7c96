import torch
from torch import nn

class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(2, 2)
    def forward(self, x):
        return self.fc(x).sigmoid().mul_(2)
head = Head()
eval("head")(torch.ones(2))
