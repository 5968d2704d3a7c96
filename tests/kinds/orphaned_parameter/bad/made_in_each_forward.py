#: exhaustive
import torch
from torch import nn

class Pooling(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(4, 3)

    def forward(self, x):
        query = nn.Parameter(torch.randn(3))  # blamed by run
        return nn.Linear(1, 2)((self.body(x) @ query)[:, None])  # blamed by run


model = Pooling()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(6, 5, 4):
    optimizer.zero_grad()
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
    print(round(loss.item(), 4))
