#: exhaustive
import torch
from torch import nn

class Tasks(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(4, 4)
        self.heads = {name: nn.Linear(4, 1) for name in ("age", "size")}  # blamed by run
        #> self.heads = nn.ModuleDict({name: nn.Linear(4, 1) for name in ("age", "size")})

    def forward(self, x):
        return sum(head(self.body(x)) for head in self.heads.values())


model = Tasks()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(6, 5, 4):
    optimizer.zero_grad()
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
    print(round(loss.item(), 4))
