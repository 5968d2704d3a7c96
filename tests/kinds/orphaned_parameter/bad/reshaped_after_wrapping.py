#: exhaustive
import torch
from torch import nn

class Shifted(nn.Module):
    def __init__(self):
        super().__init__()
        self.shift = nn.Parameter(torch.ones(4)).unsqueeze(0)  # blamed by run
        self.linear = nn.Linear(4, 2)

    def forward(self, x):
        return self.linear(x + self.shift)


model = Shifted()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(6, 5, 4):
    optimizer.zero_grad()
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
    print(round(loss.item(), 4))
