#: exhaustive
import torch
from torch import nn

class Tasks(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(4, 4)
        self.heads = {size: nn.Linear(4, size) for size in (1, 2)}  # blamed by run

    def forward(self, x):
        return self.heads[2](self.body(x))


model = Tasks()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(6, 5, 4):
    optimizer.zero_grad()
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
    print(round(loss.item(), 4))
