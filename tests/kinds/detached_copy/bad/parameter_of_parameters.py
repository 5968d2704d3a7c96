import torch
from torch import nn


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right = nn.Parameter(torch.ones(2)), nn.Parameter(torch.ones(2))
        self.layer = nn.Linear(2, 2)

    def forward(self, x):
        self.layer.weight = nn.Parameter(torch.stack([self.left, self.right]), requires_grad=False)  # blamed by run
        #> del self.layer.weight
        #+ self.layer.weight = torch.stack([self.left, self.right])
        return self.layer(x)


model = Mixed()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(3, 2):
    optimizer.zero_grad()
    model(x).sum().backward()
    optimizer.step()
