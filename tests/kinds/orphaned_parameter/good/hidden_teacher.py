#: exhaustive
import torch
from torch import nn

class Student(nn.Module):
    def __init__(self, weights):
        super().__init__()
        self.body = nn.Linear(4, 4)
        self.teacher = [nn.Linear(4, 2)]
        self.teacher[0].load_state_dict(weights)

    def forward(self, x):
        return self.teacher[0](self.body(x))


model = Student(nn.Linear(4, 2).state_dict())
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(6, 5, 4):
    optimizer.zero_grad()
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
    print(round(loss.item(), 4))
