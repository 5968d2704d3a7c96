import torch
from torch import nn

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(3, 3)
    def forward(self, x):
        out = self.fc(x).softmax(-1)
        out.masked_fill_(x > 0, 0.0)  # blamed by run and check
        #> out = out.masked_fill(x > 0, 0.0)
        return out * 2
eval("Block")()(torch.randn(2, 3)).sum().backward()
#: raises: modified by an inplace operation
