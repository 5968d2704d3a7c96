#: exhaustive
import torch
from torch import nn

class Polynomial(nn.Module):
    def __init__(self):
        super().__init__()
        self.bias = nn.Parameter(torch.ones(4))
        self.factors = [nn.Parameter(torch.ones(4)) for _ in range(2)]  # blamed by run
        #> self.factors = nn.ParameterList([nn.Parameter(torch.ones(4)) for _ in range(2)])

    def forward(self, x):
        return self.bias + sum(factor * x ** (at + 1) for at, factor in enumerate(self.factors))


model = Polynomial()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(6, 5, 4):
    optimizer.zero_grad()
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
    print(round(loss.item(), 4))
