#: exhaustive
import torch
from torch import nn

class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(4, 4)
        self.experts = [nn.Linear(4, 1) for _ in range(2)]

    def forward(self, x):
        return sum(expert(self.body(x)) for expert in self.experts)


model = Experts()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
slow = torch.optim.SGD([p for expert in model.experts for p in expert.parameters()], lr=0.01)
for x in torch.randn(6, 5, 4):
    optimizer.zero_grad()
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
    print(round(loss.item(), 4))
slow.step()
